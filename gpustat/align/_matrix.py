"""Substitution matrices, and NCBI's text form of them."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpustat._core.checks import choice, finite_array
from gpustat._errors import InputError
from gpustat.align._sequences import LETTERS

_FOLDER = Path(__file__).parent / "matrices"
NAMES = ("BLOSUM45", "BLOSUM50", "BLOSUM62", "BLOSUM80", "BLOSUM90", "PAM30", "PAM70", "PAM250")


class Matrix:
    """`scores[i, j]` is for `letters[i]` in the query against `letters[j]` in the target."""

    def __init__(self, letters: str, scores: Any, name: str = "custom matrix") -> None:
        self.letters, self.name = "".join(letters).upper(), name
        size = len(self.letters)
        if not size or len(set(self.letters) & set(LETTERS)) != size:
            raise InputError(
                f"{name}: the letters must be distinct, of A to Z and '*', not {letters!r}"
            )
        values = finite_array(scores, "scores")
        if values.shape != (size, size):
            raise InputError(
                f"{name}: {size} letters need {size} x {size} scores, not {values.shape}"
            )
        if (unusable := (values % 1 != 0) | (values < -128) | (values > 127)).any():
            i, j = np.argwhere(unusable)[0]
            raise InputError(
                f"{name}: {self.letters[i]} against {self.letters[j]} scores {values[i, j]:g}, but "
                "scores must be whole numbers from -128 to 127; rescale and round the matrix"
            )
        self.scores = values.astype(np.int8)
        self.scores.flags.writeable = False

    def __repr__(self) -> str:
        return f"Matrix({self.name}, letters {self.letters})"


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
    lines = (_FOLDER / name).read_text(encoding="ascii").splitlines()
    return from_rows([(number, line.split()) for number, line in enumerate(lines, 1)], name)
