"""The results as a Markdown table and as an SVG chart."""

from dataclasses import dataclass
from html import escape

# Mid tones on no background: the page's theme is unknown to an image, and these suit both.
INK, OURS, THEIRS = "#767c86", "#2f81f7", "#a0a6af"
LIBRARIES = ("pgqueuer", "huey")


@dataclass(frozen=True)
class Result:
    """A row's figures. None stands for a run that failed."""

    scenario: str
    label: str
    unit: str
    ours: float | None
    peer: str
    theirs: float | None
    ratio: float | None


def number(value: float | None) -> str:
    if value is None:
        return "failed"
    return f"{value:,.0f}" if value >= 20 else f"{value:.{1 if value >= 1 else 2}f}"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.{1 if ratio >= 3 else 2}f}\N{MULTIPLICATION SIGN}"


def table(results: list[Result]) -> str:
    """A table that is aligned in a terminal, and can be pasted into the docs."""
    lines = [["", "unit", "backwave", "beside", "its figure", "ratio"]]
    lines += [
        [r.label, r.unit, number(r.ours), r.peer, number(r.theirs), times(r.ratio)] for r in results
    ]
    columns = [(max(map(len, cells)), side) for *cells, side in zip(*lines, "<<><>>", strict=True)]
    lines.insert(1, ["-" * (width - 1) + (":" if side == ">" else "-") for width, side in columns])
    pattern = "| " + " | ".join(f"{{:{side}{width}}}" for width, side in columns) + " |"
    return "\n".join(pattern.format(*line) for line in lines)


def chart(results: list[Result]) -> str:
    """A pair of bars for each rate that was measured beside another library."""
    rates = [r for r in results if r.unit == "jobs/s" and r.ratio and r.peer in LIBRARIES]
    left, span, top, pitch = 270, 340, 44, 36
    parts = [_text(0, 18, "Jobs per second. Longer is better; each pair has its own scale.", 14)]
    for index, result in enumerate(rates):
        y = top + index * pitch
        parts.append(_text(left - 12, y + 18, result.label, 13, 'text-anchor="end"'))
        bars = [(result.ours, "backwave", OURS), (result.theirs, result.peer, THEIRS)]
        for offset, (value, name, colour) in zip((0, 14), bars, strict=True):
            width = span * value / max(result.ours, result.theirs)
            box = f'x="{left}" y="{y + offset}" width="{width:.1f}" height="12"'
            parts.append(f'<rect {box} rx="2" fill="{colour}"/>')
            parts.append(_text(left + width + 6, y + offset + 10, f"{number(value)} {name}", 11))
        parts.append(_text(790, y + 18, times(result.ratio), 14, 'text-anchor="end"'))
    height = top + len(rates) * pitch
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="800" height="{height}"'
            f' viewBox="0 0 800 {height}" role="img" font-family="sans-serif" fill="{INK}">',
            "<title>Jobs per second: backwave beside other libraries</title>",
            *parts,
            "</svg>\n",
        ]
    )


def _text(x: float, y: float, text: str, size: int, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" font-size="{size}" {more}>{escape(text)}</text>'
