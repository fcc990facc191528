"""Draws pairs of figures as an SVG bar chart, each pair on its own scale."""

from typing import NamedTuple
from xml.sax.saxutils import escape

from benchmarks.report import figure

WIDTH, BARS_X, BAR_WIDTH, ROW_HEIGHT, TOP = 720, 270, 360, 40, 44
UPSTREAM, OURS = "#9aa4b1", "#1f6feb"


class Pair(NamedTuple):
    name: str
    unit: str
    upstream: float
    ours: float


def draw(pairs: list[Pair]) -> str:
    height = TOP + ROW_HEIGHT * len(pairs)
    shapes = [
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        _text(BARS_X - 12, 25, "Shorter is better", "end"),
        _bar(BARS_X, 14, 13, UPSTREAM, "Upstream plugin"),
        _bar(BARS_X + 150, 14, 13, OURS, "ovmem"),
    ]
    for number, pair in enumerate(pairs):
        y, scale = TOP + ROW_HEIGHT * number, BAR_WIDTH / max(pair.upstream, pair.ours)
        shapes += [
            _text(BARS_X - 12, y + 19, pair.name, "end"),
            _bar(BARS_X, y, pair.upstream * scale, UPSTREAM, f"{figure(pair.upstream)} {pair.unit}"),
            _bar(BARS_X, y + 15, pair.ours * scale, OURS, f"{figure(pair.ours)} {pair.unit}"),
        ]
    style = 'font-family="sans-serif" font-size="12" fill="#1f2328"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" {style}>'
    return "\n".join([svg, *shapes, "</svg>\n"])


def _bar(x: float, y: float, width: float, colour: str, label: str) -> str:
    bar = f'<rect x="{x}" y="{y}" width="{width:.1f}" height="13" rx="2" fill="{colour}"/>'
    return bar + _text(x + width + 6, y + 11, label)


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
