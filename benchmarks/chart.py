"""The README's picture: for each headline job, our time beside the peer's."""

import textwrap
from xml.etree.ElementTree import indent, tostring

from gpustat.bench._formatting import digits, duration
from gpustat.bench._html import tag

WIDTH, MARGIN, TOP, STEP, LINE_LETTERS = 840, 20, 66, 44, 42
BARS_START, BAR_LENGTH, BAR_HEIGHT = 350, 300, 14
OURS, THEIRS, INK, SOFT = "#0072b2", "#c4c9cf", "#1f2328", "#59636e"


def _job(row, top):
    longest = max(row.seconds, row.peer_seconds)
    lines = textwrap.wrap(row.headline, LINE_LETTERS, max_lines=2, placeholder="…")
    for number, line in enumerate(lines):
        yield tag("text", line, x=MARGIN, y=top + 28 - 8 * len(lines) + 16 * number, fill=INK)
    speedup = f"{digits(row.peer_seconds / row.seconds)}x"
    style = {"fill": OURS, "font_size": 17, "font_weight": "bold", "text_anchor": "end"}
    yield tag("text", speedup, x=BARS_START - 12, y=top + 21, **style)
    bars = ("gpustat", row.seconds, OURS, OURS), (row.peer, row.peer_seconds, THEIRS, SOFT)
    for number, (name, seconds, colour, ink) in enumerate(bars):
        length, y = (
            round(max(BAR_LENGTH * seconds / longest, 1), 1),
            top + number * (BAR_HEIGHT + 2),
        )
        yield tag("rect", x=BARS_START, y=y, width=length, height=BAR_HEIGHT, fill=colour)
        where = {"x": round(BARS_START + length + 6, 1), "y": y + 11}
        yield tag("text", f"{name} {duration(seconds)}", **where, fill=ink, font_size=12)


def svg(rows, subtitle):
    """It has a background of its own, to be legible on a dark page."""
    height, title = TOP + STEP * len(rows) + 4, "Time for the same job: shorter is faster"
    picture = tag(
        "svg",
        tag("title", title),
        tag("rect", width=WIDTH, height=height, rx=8, fill="white"),
        tag("text", title, x=MARGIN, y=28, fill=INK, font_size=16, font_weight="bold"),
        tag("text", subtitle, x=MARGIN, y=47, fill=SOFT, font_size=12),
        *(mark for number, row in enumerate(rows) for mark in _job(row, TOP + STEP * number)),
        xmlns="http://www.w3.org/2000/svg",
        width=WIDTH,
        height=height,
        viewBox=f"0 0 {WIDTH} {height}",
        font_family="Helvetica, Arial, sans-serif",
        font_size=13,
    )
    indent(picture)
    return tostring(picture, "unicode") + "\n"
