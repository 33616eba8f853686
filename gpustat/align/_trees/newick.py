"""Newick text to arrays and back. Any number of trees is parsed at once, without recursion."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import compress, pairwise, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._errors import InputError
from gpustat.align._kernels.trees.shapes import path_sums

# A quoted label, which must open its field, or a comment, which may hold another.
QUOTED_OR_COMMENT = re.compile(
    r"""((?<![^\s(),;\]])(?:'[^']*(?:''[^']*)*'|"[^"]*"))|\[[^][]*(?:\[[^][]*\][^][]*)*\]"""
)
_NEEDS_QUOTES = re.compile(r"""[\s(),:;[\]'"]""")
_PLACEHOLDER = "\0"
_FIELDS = str.maketrans("():;", ",,,,")
_OPEN, _CLOSE, _COMMA, _COLON, _END = b"(),:;"
_IS_MARK = np.isin(np.arange(256), list(b"(),:;"))


class Nodes(NamedTuple):
    """A tree's nodes in postorder."""

    parents: Integers
    lengths: Floats
    labels: tuple[str, ...]
    names: tuple[str, ...]  # The labels of the leaves.


def parse(text: str, translations: Mapping[str, str] | None = None) -> list[Nodes]:
    """`translations` has the names that leaves' labels stand for."""
    text, quoted = _without_quotes(text)
    text = text.replace("\n", "").replace("\r", "").strip()
    text += ";" * (not text.endswith(";"))
    marks = np.frombuffer(text.encode(errors="replace"), np.uint8)
    marks = marks[_IS_MARK[marks]]
    fields = np.array(text.translate(_FIELDS).split(",")[:-1], object)  # Each before its mark.
    before = np.append(np.uint8(_END), marks[:-1])
    depths = np.cumsum((before == _OPEN).astype(int) - (before == _CLOSE))
    _check(marks, before, depths, fields)

    # A node's text ends at a comma, a closing bracket or a semicolon, so they come in postorder.
    ends = np.flatnonzero((marks != _OPEN) & (marks != _COLON))
    has_length = before[ends] == _COLON
    lengths, labels = np.full(len(ends), np.nan), fields[ends - has_length].tolist()
    lengths[has_length] = _numbers(fields[ends[has_length]].tolist())
    labels = list(map(str.strip, labels))
    if quoted:
        labels = _with_quoted(labels, quoted)
    is_leaf = before[ends - has_length] != _CLOSE
    if translations:
        translated = np.array(list(map(translations.get, labels, labels)), object)
        labels = np.where(is_leaf, translated, np.array(labels, object)).tolist()

    # Among the nodes of one depth, siblings are neighbours, and their parent follows the last.
    order = np.argsort(depths[ends], kind="stable")
    is_last = marks[ends[order]] != _COMMA
    parents = np.empty_like(order)
    parents[order] = order[is_last][np.cumsum(is_last) - is_last] + 1
    stops = np.flatnonzero(marks[ends] == _END) + 1
    parents -= np.repeat(stops - (sizes := np.diff(stops, prepend=0)), sizes)
    parents[stops - 1] = -1
    texts, names = tuple(labels), tuple(compress(labels, is_leaf.tobytes()))
    spans = (
        starmap(slice, pairwise([0, *each.tolist()]))
        for each in (stops, is_leaf.cumsum()[stops - 1])
    )
    return [
        Nodes(parents[nodes], lengths[nodes], texts[nodes], names[leaves])
        for nodes, leaves in zip(*spans, strict=True)
        if texts[nodes] != ("",)
    ]


def _without_quotes(text: str) -> tuple[str, list[str]]:
    """The text without comments and with a placeholder for each quoted label, and those labels."""
    if _PLACEHOLDER in text:
        raise InputError("this is not text in UTF-8, since it holds a zero byte")
    if not any(mark in text for mark in "'\"[]"):
        return text, []
    parts = np.array(QUOTED_OR_COMMENT.split(text), object)
    is_quoted = parts[1::2].astype(bool)
    quoted = parts[1::2][is_quoted].tolist()
    parts[1::2] = np.array(["", _PLACEHOLDER], object)[is_quoted.astype(int)]
    if stray := re.search(r"[][]|(?<![^\s(),;])['\"]", text := "".join(parts.tolist())):
        near = text[stray.start() : stray.start() + 30].replace(_PLACEHOLDER, "...")
        raise InputError(f"the {stray[0]} at {near!r} has no partner")
    return text, quoted


def _with_quoted(labels: list[str], quoted: list[str]) -> list[str]:
    array = np.array(labels, object)
    if (is_quoted := array == np.array(_PLACEHOLDER, object)).sum() != len(quoted):
        raise InputError("a label has text outside its quotes; is a quote or a comma missing?")
    array[is_quoted] = list(map({text: unquote(text) for text in set(quoted)}.get, quoted))
    return array.tolist()


def unquote(text: str) -> str:
    return text[1:-1].replace("''", "'") if text[0] in "'\"" else text


def _check(
    marks: Integers, before: Integers, depths: Integers, fields: NDArray[np.object_]
) -> None:
    opens = np.flatnonzero(marks == _OPEN)
    follows_text = np.isin(before, (_CLOSE, _COLON)) & (marks == _OPEN)
    if "".join(texts := fields[opens].tolist()).strip():
        follows_text[opens] |= np.array(list(map(str.strip, texts)), object).astype(bool)
    problems = {
        "an opening bracket follows something other than a comma or a semicolon": follows_text,
        "a bracket is never closed; is the text cut short?": (marks == _END) & (depths > 0),
        "a closing bracket has no opening one": (marks == _CLOSE) & (depths == 0),
        "a comma lies outside all brackets": (marks == _COMMA) & (depths == 0),
        "a node has two colons; put such a name in quotes": (marks == _COLON) & (before == _COLON),
    }
    if wrong := [(where.argmax(), what) for what, where in problems.items() if where.any()]:
        at, what = min(wrong)
        near = "".join(f"{fields[k][-30:]}{marks[k]:c}" for k in range(max(at - 3, 0), at + 1))
        number = 1 + (marks[:at] == _END).sum()
        raise InputError(
            f"tree {number} is not Newick at {near.replace(_PLACEHOLDER, '...')!r}: {what}"
        )


def _numbers(texts: list[str]) -> Floats:
    try:
        return np.fromiter(map(float, texts), float, len(texts))
    except ValueError as error:
        raise InputError(f"a branch length is not a number ({error})") from None


def write(parents: Integers, lengths: Floats, labels: Sequence[str]) -> str:
    depths = path_sums(parents[None], (parents[None] >= 0).astype(float))[0].astype(int)
    opened = np.diff(depths, prepend=0).tolist()  # It is -1 for a node that has children.
    closers = np.where(np.diff(depths, append=0) < 0, ")", ",").tolist()
    numbers = ["" if math.isnan(length) else f":{length:.10g}" for length in lengths.tolist()]
    fields = zip(opened, map(_quoted, labels), numbers, closers, strict=True)
    return "".join("(" * count + "".join(texts) for count, *texts in fields)[:-1] + ";"


def _quoted(label: str) -> str:
    return "'" + label.replace("'", "''") + "'" if _NEEDS_QUOTES.search(label) else label
