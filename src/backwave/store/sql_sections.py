"""Files of SQL in which `-- name: x` starts each piece."""

import re
from importlib.resources.abc import Traversable

_NAME = re.compile(r"^-- name: (\w+)$", re.MULTILINE)
_COMMENT = re.compile(r"--.*")


def sections(file: Traversable) -> dict[str, str]:
    """Each piece by its name, without comments or a final semicolon."""
    _, *parts = _NAME.split(file.read_text(encoding="utf-8"))
    texts = (_COMMENT.sub("", part).strip().removesuffix(";") for part in parts[1::2])
    return dict(zip(parts[::2], texts, strict=True))
