"""Draws a scenario's headline figures as bars, on linear scales that start at zero."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

MORE, LESS = "more is better", "less is better"

_NAMES, _PANELS, _LABEL, _ROW, _TOP = 180, 690, 80, 28, 84


@dataclass(frozen=True)
class Panel:
    """One kind of figure, with a value for each row of the chart."""

    heading: str
    better: str
    show: Callable[[float], str]
    values: Sequence[float]


def draw(title: str, names: Sequence[str], ours: int, panels: Sequence[Panel]) -> str:
    """Highlights row `ours`. The chart has its own background, so it can be read on any page."""
    width, height = _NAMES + _PANELS, _TOP + _ROW * len(names) + 10
    frame = f'viewBox="0 0 {width} {height}" width="{width}" role="img"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="13">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        _text(14, 26, title, bold=True),
    ]
    for row, name in enumerate(names):
        parts.append(_text(14, _TOP + row * _ROW + 14, name, bold=row == ours))
    room = _PANELS // len(panels)
    for column, panel in enumerate(panels):
        parts += _bars(panel, _NAMES + column * room, room - _LABEL, ours)
    return "\n".join([*parts, "</svg>\n"])


def _bars(panel: Panel, left: int, longest: int, ours: int) -> list[str]:
    parts = [
        _text(left, 54, panel.heading, bold=True),
        _text(left, 71, panel.better, colour="#656d76"),
    ]
    for row, value in enumerate(panel.values):
        top, length = _TOP + row * _ROW, max(1, round(longest * value / max(panel.values)))
        fill = "#0969da" if row == ours else "#afb8c1"
        parts += [
            f'<rect x="{left}" y="{top}" width="{length}" height="19" fill="{fill}"/>',
            _text(left + length + 6, top + 14, panel.show(value), bold=row == ours),
        ]
    return parts


def _text(x: int, y: int, text: str, bold: bool = False, colour: str = "#1f2328") -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x}" y="{y}" fill="{colour}"{weight}>{escape(text)}</text>'
