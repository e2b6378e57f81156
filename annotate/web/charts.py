"""Geometry for the SVG charts, in a box 480 wide and 170 high."""

from typing import NamedTuple

_WIDTH, _BASELINE, _TALLEST, _WIDEST = 480, 146, 126, 60


class Bar(NamedTuple):
    label: str
    value: int
    x: int
    y: int
    width: int
    height: int
    middle: int


def bar_chart(values: list[tuple[str, int]]) -> list[Bar]:
    if not values:
        return []
    pitch = min(_WIDEST, _WIDTH // len(values))
    largest = max(value for _, value in values)
    bars = []
    for index, (label, value) in enumerate(values):
        height, left = round(_TALLEST * value / largest), index * pitch
        bars.append(
            Bar(label, value, left + 4, _BASELINE - height, pitch - 8, height, left + pitch // 2)
        )
    return bars
