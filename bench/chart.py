"""Draw ratios as bars that start from 1, on a logarithmic scale."""

import math
from collections.abc import Sequence
from html import escape

WIDTH, LINE, TOP = 820, 26, 44
# Where a ratio of 1 lies, and how far the longest bar reaches from there, leaving room for its label.
LEVEL, REACH = 300, 450
TICKS = [1, 1.25, 1.5, 2, 3, 5, 10]


def speed_ups(title: str, bars: Sequence[tuple[str, float]]) -> str:
    bottom = TOP + LINE * len(bars)
    largest = max([2, *(ratio for _, ratio in bars)])

    def place(ratio: float) -> float:
        return LEVEL + REACH * math.log(ratio, largest)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" font-family="sans-serif"'
        ' font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="24" font-size="15" font-weight="bold">{escape(title)}</text>',
    ]
    for tick in (tick for tick in TICKS if tick <= largest):
        colour = "#666" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{place(tick):.0f} {TOP - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{place(tick):.0f}" y="{bottom + 18}" text-anchor="middle">{tick}×</text>')
    for index, (label, ratio) in enumerate(bars):
        y, (left, right) = TOP + LINE * index, sorted([place(1), place(ratio)])
        parts.append(f'<text x="12" y="{y + 14}">{escape(label)}</text>')
        parts.append(f'<rect x="{left:.0f}" y="{y}" width="{max(right - left, 1):.0f}" height="18" fill="#2a6fb0"/>')
        parts.append(f'<text x="{right + 6:.0f}" y="{y + 14}">{ratio:.2f}×</text>')
    return "\n".join([*parts, "</svg>", ""])
