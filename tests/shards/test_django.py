"""Django's database aliases as shards, in the project in `site/`."""

import json
from pathlib import Path

from tests.frameworks.test_django import Site, ended

MANAGE = Path(__file__).parent / "site" / "manage.py"


def test_atomic_chooses_the_shard(urls, processes):
    aliases = {"default": urls["eu"], "us": urls["us"]}
    databases = json.dumps({name: Site(processes, url).database for name, url in aliases.items()})
    tests = processes.python(MANAGE, "test", "shop.checks_shards", SITE_DATABASES=databases)
    assert "Ran 6 tests" in ended(tests)
