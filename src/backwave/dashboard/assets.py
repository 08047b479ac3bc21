"""The scripts and styles in `static/`, held in memory."""

import hashlib
from importlib.resources import files

from starlette.responses import Response

from backwave.dashboard.replies import respond

_KINDS = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {
    f"/{folder}/{file.name}": (file.read_bytes(), kind)
    for folder in ("static", "static/vendor")
    for file in files("backwave.dashboard").joinpath(folder).iterdir()
    if (kind := _KINDS.get(file.name.rpartition(".")[2]))
}

VERSION = hashlib.sha256(b"".join(_FILES[path][0] for path in sorted(_FILES))).hexdigest()[:12]
"""In each asset's address, so that a browser may keep it for good."""


def asset(path: str) -> Response | None:
    if path not in _FILES:
        return None
    body, kind = _FILES[path]
    return respond(body, 200, kind, {"Cache-Control": "private, max-age=31536000, immutable"})
