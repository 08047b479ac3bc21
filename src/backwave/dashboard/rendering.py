"""The templates, in which whatever came from the database is mere text."""

import hashlib
import secrets

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from backwave.core.phrases import counted, declared, harmless, instant, length, period
from backwave.core.states import JobState
from backwave.dashboard import assets, phrases
from backwave.dashboard.replies import Page
from backwave.dashboard.request import PageRequest, address


def _finalize(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return harmless(value, keep="\t\n")
    return "" if value is None else value


def _key(*names: object) -> str:
    """Any names as an element's id, by which a refresh knows a row that has moved."""
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:16]


_environment = Environment(
    loader=PackageLoader("backwave.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_finalize,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals.update(JobState=JobState, address=address, version=assets.VERSION)
_environment.tests.update(past=phrases.is_past)
_environment.filters.update(
    ago=phrases.ago,
    counted=counted,
    declared=declared,
    instant=instant,
    json=phrases.as_json,
    arguments=phrases.arguments,
    key=_key,
    moment=phrases.moment,
    number=phrases.number,
    period=period,
    span=length,
    unsharded=lambda rows: [(None, row) for row in rows],
    with_moments=phrases.with_moments,
)


def compile_templates() -> None:
    """Otherwise the first visitor to each page waits for that."""
    for name in _environment.list_templates():
        _environment.get_template(name)


def render(page: Page, request: PageRequest, **shared: object) -> str:
    template = _environment.get_template(page.template)
    section = "/" + request.path.split("/")[1]
    return template.render(
        request=request,
        link=request.link,
        section="/" if section in ("/queue", "/budgets") else section,
        once=secrets.token_urlsafe(12),
        **shared,
        **page.values,
    )
