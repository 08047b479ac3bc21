"""The ids that a confirming page showed, packed into its form for any process to act on."""

import base64
import zlib
from array import array
from itertools import accumulate
from operator import sub

from backwave.core.errors import InvalidArguments

MAX_LENGTH = 400_000
"""Well within what proxies accept. A million jobs fit, unless they are widely scattered."""
_MAX_IDS = 5_000_000


def pack(ids: list[int]) -> str | None:
    """None if they do not fit."""
    if len(ids) > _MAX_IDS:
        return None
    ids = sorted(ids)
    gaps = array("q", map(sub, ids, [0, *ids])).tobytes()
    # Byte by byte, so that the high ones, which are nearly all zero, lie together.
    text = base64.urlsafe_b64encode(zlib.compress(b"".join(gaps[n::8] for n in range(8)))).decode()
    return text if len(text) <= MAX_LENGTH else None


def unpack(text: str) -> set[int]:
    try:
        stream = zlib.decompressobj()
        planes = stream.decompress(base64.urlsafe_b64decode(text), 8 * _MAX_IDS + 1)
        gaps, count = bytearray(len(planes)), len(planes) // 8
        for n in range(8):
            gaps[n::8] = planes[n * count : (n + 1) * count]
        if stream.eof:
            return set(accumulate(array("q", gaps)))
    except (ValueError, zlib.error):
        pass
    raise InvalidArguments("This form is damaged: load its page again.")
