"""Behind a proxy that serves the application under a prefix."""

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from backwave import App
from backwave.dashboard import Dashboard


@pytest.mark.filterwarnings("ignore:The `root_path` parameter is deprecated")
@pytest.mark.parametrize(
    ("root_path", "arrives_as", "links_to"),
    [
        ("/api/v1", "/ops/jobs", "/api/v1/ops/jobs"),
        ("/api/v1", "/api/v1/ops/jobs", "/api/v1/ops/jobs"),
        ("/api/", "/ops/jobs", "/api/ops/jobs"),
        ("/op", "/ops/jobs", "/op/ops/jobs"),
        ("/", "/ops/jobs", "/ops/jobs"),
    ],
)
def test_pages_and_assets_are_found_and_links_have_the_prefix(root_path, arrives_as, links_to):
    api = FastAPI(root_path=root_path)
    api.mount("/ops/jobs", Dashboard(App("sqlite://"), authorize=lambda request: True))
    with TestClient(api) as client:
        page = client.get(f"{arrives_as}/")
        assert f'href="{links_to}/schedules"' in page.text
        for path in ("/schedules", "/static/frame.css"):
            assert client.get(arrives_as + path).status_code == 200
