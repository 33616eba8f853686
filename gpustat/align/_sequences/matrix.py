"""Substitution matrices, and NCBI's text form of them."""

from collections.abc import Hashable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpustat._core.checks import choice, finite_array
from gpustat._errors import InputError
from gpustat.align._sequences.letters import LETTERS, Alphabet

FOLDER = Path(__file__).parents[1] / "matrices"
MAX_SCORE = 10**6
NAMES = ("BLOSUM45", "BLOSUM50", "BLOSUM62", "BLOSUM80", "BLOSUM90", "PAM30", "PAM70", "PAM250")


class Matrix:
    """A substitution matrix for any symbols.

    Matrices of up to 31 symbols, with scores from -63 to 63, are the fastest.

    Parameters
    ----------
    letters : str or iterable
        A text of characters, or a list of any symbols, such as `range(8)`. The letters A to Z and
        "*" match in either case, if they are the only symbols.
    scores : array_like of int
        `scores[i, j]` is for `letters[i]` in the query against `letters[j]` in the target. Scores
        are whole numbers of at most a million either way.
    name : str, optional
        What summaries and messages call the matrix.

    Examples
    --------
    >>> from gpustat import align
    >>> moods = align.Matrix(["calm", "busy"], [[2, -1], [-1, 3]])
    >>> scoring = align.Scoring(moods, gap_open=0, gap_extend=2)
    >>> align.pairs([["calm", "busy"]], [["busy", "busy"]], scoring).score.tolist()
    [2]
    """

    def __init__(
        self, letters: Iterable[Hashable], scores: ArrayLike, name: str = "custom matrix"
    ) -> None:
        self.letters, self.name = as_alphabet(letters, name), name
        self.scores = whole_scores(scores, self.letters, self.letters, name)

    def __repr__(self) -> str:
        return f"Matrix({self.name}, letters {self.letters})"


def as_alphabet(letters: Iterable[Hashable], name: str) -> Alphabet:
    """A text of capitals if the symbols are distinct letters, and otherwise a tuple."""
    symbols = tuple(s.item() if isinstance(s, np.generic) else s for s in letters)
    if not symbols or len(set(symbols)) != len(symbols):
        raise InputError(f"{name}: the letters must be distinct, not {letters!r}")
    capitals = [symbol.upper() if isinstance(symbol, str) else "" for symbol in symbols]
    return "".join(capitals) if len(set(capitals) & set(LETTERS)) == len(symbols) else symbols


def whole_scores(scores: Any, rows: Alphabet, columns: Alphabet, name: str) -> NDArray[np.int32]:
    """A read-only copy of a table of scores, whose rows and columns have these labels."""
    values = finite_array(scores, "scores")
    if values.shape != (len(rows), len(columns)):
        raise InputError(f"{name} needs {len(rows)} x {len(columns)} scores, not {values.shape}")
    if (unusable := (values % 1 != 0) | (np.abs(values) > MAX_SCORE)).any():
        i, j = np.argwhere(unusable)[0]
        raise InputError(
            f"{name}: {rows[i]} against {columns[j]} scores {values[i, j]:g}, but scores must be "
            f"whole numbers of at most {MAX_SCORE:,} either way; rescale and round them"
        )
    table = values.astype(np.int32, order="C")
    table.flags.writeable = False
    return table


def from_rows(rows: list[tuple[int, list[str]]], name: str) -> Matrix:
    """A matrix from numbered rows of cells: the letters, and then each letter with its scores."""
    rows = [(line, [cell.upper() for cell in cells if cell]) for line, cells in rows]
    header = next((i for i, (_, cells) in enumerate(rows) if _is_header(cells)), None)
    if header is None:
        raise InputError(f"{name} has no line of single letters to head the matrix's columns")
    letters, scores = rows[header][1], {}
    for line, (letter, *cells) in (row for row in rows[header + 1 :] if row[1]):
        if letter not in letters or letter in scores or len(cells) != len(letters):
            raise InputError(
                f"{name}, line {line}: expected a letter of the header that has no row yet, and "
                f"{len(letters)} scores, but found {letter!r} and {len(cells)}"
            )
        try:
            scores[letter] = [float(cell.replace("\N{MINUS SIGN}", "-")) for cell in cells]
        except ValueError as error:
            raise InputError(f"{name}, line {line}: {error}") from None
    if absent := [letter for letter in letters if letter not in scores]:
        raise InputError(f"{name} has no row for {', '.join(absent)}; is the file cut short?")
    return Matrix("".join(letters), [scores[letter] for letter in letters], name)


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and cells[0] != "#" and all(len(cell) == 1 for cell in cells)


@cache
def named(name: str) -> Matrix:
    name = choice(name, "matrix, unless it comes from io.read_matrix,", NAMES)
    lines = (FOLDER / name).read_text(encoding="ascii").splitlines()
    return from_rows([(number, line.split()) for number, line in enumerate(lines, 1)], name)
