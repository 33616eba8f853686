"""Sequence logos."""

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._core.plotting import load_pyplot
from gpustat._core.types import Axes

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_GREEN, _BLUE, _ORANGE, _RED, _PURPLE = "#009e73", "#0072b2", "#e69f00", "#d55e00", "#cc79a7"
_BASES = {"A": _GREEN, "C": _BLUE, "G": _ORANGE, "TU": _RED}
_RESIDUES = {"GSTYC": _GREEN, "KRH": _BLUE, "DE": _RED, "NQ": _PURPLE, "AVLIPWFM": "#222222"}
_LETTER_WIDTH = 0.92


def draw_logo(letters: str, heights: Floats, axes: "Axes | None") -> Axes:
    """`heights` are bits by position and letter. The tallest letter of a stack is on top."""
    pyplot = load_pyplot()
    from matplotlib.collections import PathCollection
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import TextPath
    from matplotlib.transforms import Bbox, BboxTransform

    if axes is None:
        size = min(1.2 + 0.4 * len(heights), 20), 2.4
        axes = pyplot.subplots(figsize=size, layout="constrained")[1]
    groups = _BASES if len(letters) == 4 else _RESIDUES
    colours = {letter: colour for group, colour in groups.items() for letter in group}
    # This font comes with Matplotlib, and its I has serifs, so stretching keeps it a letter.
    font = FontProperties(family="DejaVu Sans Mono", weight="bold")
    glyphs = [TextPath((0, 0), letter, prop=font) for letter in letters]
    outlines, fills = [], []
    extents = [glyph.get_extents() for glyph in glyphs]
    for position, stack in enumerate(heights, 1):
        bottom = 0.0
        for code in np.argsort(stack)[np.count_nonzero(stack <= 0) :]:
            box = Bbox.from_bounds(position - _LETTER_WIDTH / 2, bottom, _LETTER_WIDTH, stack[code])
            outlines.append(glyphs[code].transformed(BboxTransform(extents[code], box)))
            fills.append(colours[letters[code]])
            bottom += stack[code]
    axes.add_collection(PathCollection(outlines, facecolors=fills, linewidths=0))
    top = max(np.log2(len(letters)), heights.sum(axis=1).max())
    axes.set(xlim=(0.5, len(heights) + 0.5), ylim=(0, top), xlabel="position", ylabel="bits")
    axes.set_xticks(range(1, len(heights) + 1, 1 + len(heights) // 40))
    axes.spines[["top", "right"]].set_visible(False)
    return axes
