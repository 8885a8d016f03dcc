"""Draws medians as bars on a log scale, with the spread as a line on each."""

import math
import statistics
from html import escape

_WIDTH, _LEFT, _RIGHT, _BAR = 760, 130, 80, 22


def draw(groups):
    """`groups` maps a title to each tool's samples in seconds. Returns SVG."""
    every = [value for tools in groups.values() for samples in tools.values() for value in samples]
    low, high = math.floor(math.log10(min(every))), math.log10(max(every))

    def x(seconds):
        return _LEFT + (math.log10(seconds) - low) / (high - low) * (_WIDTH - _LEFT - _RIGHT)

    shapes, y = [], 12
    for title, tools in groups.items():
        shapes.append(f'<text x="12" y="{y + 16}" font-weight="bold">{escape(title)}</text>')
        y += _BAR + 4
        for name, samples in tools.items():
            median, middle = statistics.median(samples), y + _BAR / 2 - 2
            colour = "#1a73e8" if name == "onepod" else "#9aa0a6"
            start, end = spread(samples)
            shapes += [
                f'<text x="{_LEFT - 8}" y="{middle + 4}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LEFT}" y="{y}" width="{x(median) - _LEFT:.0f}" height="{_BAR - 4}" '
                f'fill="{colour}"/>',
                f'<path d="M{x(start):.0f} {middle}H{x(end):.0f}" stroke="#202124"/>',
                f'<text x="{x(end) + 8:.0f}" y="{middle + 4}">{duration(median)}</text>',
            ]
            y += _BAR
        y += 8
    for power in range(low, math.floor(high) + 1):
        at = f"{x(10**power):.0f}"
        shapes.append(f'<path d="M{at} {y}v6" stroke="#202124"/>')
        shapes.append(
            f'<text x="{at}" y="{y + 20}" text-anchor="middle">{duration(10**power)}</text>'
        )
    shapes.append(f'<path d="M{_LEFT} {y}H{_WIDTH - _RIGHT}" stroke="#202124"/>')
    size = f'width="{_WIDTH}" height="{y + 30}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def spread(samples):
    """The quartiles; of very few samples, the least and the most."""
    if len(samples) < 5:
        return min(samples), max(samples)
    first, _, third = statistics.quantiles(samples, method="inclusive")
    return first, third


def duration(seconds):
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
