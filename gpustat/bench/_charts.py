"""The report's two kinds of chart, in plain HTML and SVG."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
_COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#888888"
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 520, 250, 56, 56, 14, 34
_LABEL_LETTERS = 70  # The letters that fit side by side under a line chart.


class Bar(NamedTuple):
    """A `value` of 0 draws no bar. A `span` is drawn as a whisker."""

    label: str
    colour: int
    value: float
    figure: str
    note: str = ""
    span: tuple[float, float] | None = None
    alert: str = ""


def tag(name: str, /, *children: Element | str, **attributes: Any) -> Element:
    """Markup is built as a tree, so that whatever text is put in stays text.

    An attribute's underscores are hyphens, and a trailing one is dropped, as in `class_`.
    """
    named = {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(name, named)
    for child in children:
        if not isinstance(child, str):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def swatch(number: int) -> Element:
    return tag("span", class_="swatch", style=f"background:{colour(number)}")


def card(title: str, subtitle: str, *content: Element) -> Element:
    return tag("figure", tag("figcaption", tag("b", title), tag("small", subtitle)), *content)


def bars(title: str, subtitle: str, rows: Sequence[Bar]) -> Element:
    """A bar chart on a linear scale from 0."""
    longest = max(row.span[1] if row.span else row.value for row in rows) or 1

    def across(value: float) -> str:
        return f"{100 * value / longest:.2f}%"

    def drawn(row: Bar) -> Element:
        marks = [tag("i", style=f"width:{across(row.value)};background:{colour(row.colour)}")]
        if row.span:
            low, high = row.span
            marks.append(tag("u", style=f"left:{across(low)};width:{across(high - low)}"))
        figure = tag("b", tag("em", row.alert), " ", row.figure)
        heading = tag("div", tag("span", row.label), figure, class_="heading")
        track = tag("div", *marks, class_="track")
        return tag("div", heading, track, tag("small", row.note), class_="bar")

    return card(title, subtitle, *map(drawn, rows))


def _ticks(low: float, high: float) -> list[float]:
    """Round ratios whose logarithms lie in the range, and are not crowded."""
    ticks = [1.0]
    for tick in 2, 0.5, 10, 0.1, 100, 0.01, 5, 0.2, 1.5, 0.7, 3, 0.3, 1.2, 0.8, 1.1, 0.9:
        gap = min(abs(math.log(tick / other)) for other in ticks)
        if low < math.log(tick) < high and gap > (high - low) / 9:
            ticks.append(tick)
    return ticks


def lines(title: str, subtitle: str, steps: list[str], series: dict[str, list[float]]) -> Element:
    """Ratios to the first of two or more steps, on a log scale."""
    values = [1.1, 1 / 1.1, *(value for ratios in series.values() for value in ratios)]
    low, high = math.log(min(values) / 1.05), math.log(max(values) * 1.05)

    def x(step: int) -> float:
        return round(_LEFT + step / (len(steps) - 1) * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(value: float) -> float:
        return round(_TOP + (high - math.log(value)) / (high - low) * (_HEIGHT - _TOP - _BOTTOM), 1)

    marks = []
    for tick in _ticks(low, high):
        ends = {"x1": _LEFT, "x2": _WIDTH - _RIGHT, "y1": y(tick), "y2": y(tick)}
        marks.append(tag("line", **ends, class_="base" if tick == 1 else "grid"))
        marks.append(tag("text", f"{tick:g}x", x=_LEFT - 8, y=y(tick) + 4, text_anchor="end"))
    every = -(-len(steps) // 6)
    letters = min(_LABEL_LETTERS * every // len(steps), 12)
    for step, name in list(enumerate(steps))[::every]:
        short = name if len(name) <= letters else f"…{name[1 - letters :]}"
        where = {"x": x(step), "y": _HEIGHT - 10, "text_anchor": "middle"}
        marks.append(tag("text", short, tag("title", name), **where))
    for number, (name, ratios) in enumerate(series.items()):
        points = " ".join(f"{x(step)},{y(value)}" for step, value in enumerate(ratios))
        marks.append(tag("polyline", points=points, stroke=colour(number)))
        for step, value in enumerate(ratios):
            hint = tag("title", f"{name}, {steps[step]}: {value:.2f}x")
            marks.append(tag("circle", hint, cx=x(step), cy=y(value), r=4, fill=colour(number)))
    key = (tag("span", swatch(number), name) for number, name in enumerate(series))
    picture = tag("svg", *marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return card(title, subtitle, picture, tag("small", *key, class_="key"))
