"""The throughput results as one SVG."""

import re
from collections.abc import Iterable, Iterator

from triton_dev.bench.measure import Result
from triton_dev.bench.throughput import DIRECT, MLSERVER, OURS

COLOURS = {OURS: "#1b7f5c", MLSERVER: "#d08a2e", DIRECT: "#9aa0a6"}
LEFT, WIDTH, BAR, TOP = 230, 400, 14, 64


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def _box(x: float, y: float, width: float, name: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{BAR - 2}" fill="{COLOURS[name]}"/>'


def _group(top: int, title: str, bars: dict[str, Result]) -> Iterator[str]:
    scale = WIDTH / max(result.most for result in bars.values())
    yield _text(LEFT - 10, top + BAR + 4, title, "end")
    for row, (name, result) in enumerate(bars.items()):
        y, ends = top + row * BAR, [LEFT + scale * end for end in (result.least, result.most)]
        yield _box(LEFT, y, scale * result.median, name)
        yield f'<path d="M{ends[0]:.0f} {y + BAR // 2 - 1}H{ends[1]:.0f}" stroke="black"/>'
        yield _text(ends[1] + 6, y + BAR - 4, f"{result.median:.0f}")


def draw(results: Iterable[Result]) -> str:
    cells: dict[str, dict[str, Result]] = {}
    for result in results:
        if found := re.fullmatch(r"throughput: (.+): requests a second of (.+)", result.name):
            cells.setdefault(found[1], {})[found[2]] = result
    shapes = [
        _text(10, 20, "Requests a second: the median and the range. Each group has its own scale.")
    ]
    for column, name in enumerate(COLOURS):
        label = name + " with no server" * (name == DIRECT)
        shapes += [_box(x := 10 + 140 * column, 32, BAR, name), _text(x + BAR + 4, 42, label)]
    top = TOP
    for title, bars in cells.items():
        shapes += _group(top, title, bars)
        top += BAR * (len(bars) + 1)
    size = f'width="{LEFT + WIDTH + 50}" height="{top}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>", ""])
