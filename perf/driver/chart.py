"""Draws the headline figures as bars, on linear scales that start at zero."""

from collections.abc import Sequence
from html import escape

from .report import COLUMNS
from .turns import Entry

_PANELS = {"rate": "more is better", "cpu": "less is better", "resident": "less is better"}
_NAMES, _PANEL, _LONGEST, _ROW, _TOP = 170, 230, 150, 28, 84


def draw(title: str, entries: Sequence[Entry], highlighted: Entry) -> str:
    width, height = _NAMES + _PANEL * len(_PANELS), _TOP + _ROW * len(entries) + 10
    frame = f'viewBox="0 0 {width} {height}" width="{width}" role="img"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="13">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        _text(14, 26, title, bold=True),
    ]
    for row, entry in enumerate(entries):
        parts.append(_text(14, _TOP + row * _ROW + 14, entry.name, bold=entry is highlighted))
    for column, (figure, better) in enumerate(_PANELS.items()):
        left, (heading, show) = _NAMES + column * _PANEL + 10, COLUMNS[figure]
        parts += [_text(left, 54, heading, bold=True), _text(left, 71, better, colour="#656d76")]
        most = max(entry.median(figure) for entry in entries)
        for row, entry in enumerate(entries):
            top, value, ours = _TOP + row * _ROW, entry.median(figure), entry is highlighted
            length, fill = max(1, round(_LONGEST * value / most)), "#0969da" if ours else "#afb8c1"
            parts += [
                f'<rect x="{left}" y="{top}" width="{length}" height="19" fill="{fill}"/>',
                _text(left + length + 6, top + 14, show(value), bold=ours),
            ]
    return "\n".join([*parts, "</svg>\n"])


def _text(x: int, y: int, text: str, bold: bool = False, colour: str = "#1f2328") -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x}" y="{y}" fill="{colour}"{weight}>{escape(text)}</text>'
