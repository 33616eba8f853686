"""Position-specific scoring matrices."""

from collections import Counter
from itertools import takewhile
from typing import TYPE_CHECKING

from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.limits import SCORES
from gpustat.io._files.lines import naming, read_lines, stem

if TYPE_CHECKING:
    from gpustat.align import Profile

_MIN_LETTERS = 4
_PSIBLAST_TITLE = ["Last", "position-specific"]


def read_pssm(path: FilePath) -> "Profile":
    """Read a position-specific scoring matrix.

    Parameters
    ----------
    path : path
        The output of PSI-BLAST's `-out_ascii_pssm`, or a table of whole scores with a column for
        each letter and a row for each position. Ahead of its scores, a row may have its position
        and its consensus letter.

    Returns
    -------
    gpustat.align.Profile

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpustat import io
    >>> _ = Path("site.csv").write_text("A,C,G,T\\n2,-1,-1,-1\\n-1,-1,2,-1\\n")
    >>> io.read_pssm("site.csv").consensus
    'AG'
    """
    from gpustat.align import Profile
    from gpustat.io._cells.rows import Rows

    lines = read_lines(path, SCORES)
    is_psiblast = next((line.split()[:2] for _, line in lines if line), []) == _PSIBLAST_TITLE
    rows = (
        [(number, line.split()) for number, line in lines if line]
        if is_psiblast
        else _without_margins(list(Rows(path, limits=SCORES)))
    )
    header = next((k for k, row in enumerate(rows) if len(_letters(row[1])) >= _MIN_LETTERS), None)
    if header is None:
        raise InputError(f"{path} has no line of single letters to head the profile's columns")
    letters, body = _letters(rows[header][1]), rows[header + 1 :]
    if is_psiblast:  # Its further columns are percentages, and its last lines statistics.
        positions = list(takewhile(lambda row: row[1][0].isdigit(), body))
        if len(positions) == len(body):
            raise InputError(f"{path} lacks PSI-BLAST's closing lines; is the file cut short?")
        letters, body = letters[:20], [(number, cells[:22]) for number, cells in positions]
    if not body:
        raise InputError(f"{path} has no rows of scores")
    labels = Counter(len(cells) for _, cells in body).most_common(1)[0][0] - len(letters)
    scores, consensus = [], ""
    for number, cells in body:
        if len(cells) != labels + len(letters) or not 0 <= labels <= 2:
            raise InputError(
                f"{path}, line {number}: expected {len(letters)} scores, after at most a position "
                f"and a letter as in the other rows, but found {len(cells)} cells"
            )
        try:
            scores.append([float(cell.replace("\N{MINUS SIGN}", "-")) for cell in cells[labels:]])
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        consensus += "".join(cell for cell in cells[:labels] if cell.isalpha() and len(cell) == 1)
    with naming(path):
        return Profile("".join(letters), scores, stem(path), consensus)


def _without_margins(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Empty cells go, but not from under a letter, where the positions would pass for scores."""
    scored: set[int] = set()
    for index, (number, cells) in enumerate(rows):
        rows[index] = number, [cell for k, cell in enumerate(cells) if cell or k in scored]
        if not scored and len(_letters(rows[index][1])) >= _MIN_LETTERS:
            scored = {k for k, cell in enumerate(cells) if _letters([cell])}
    return rows


def _letters(cells: list[str]) -> list[str]:
    """The single letters at the end of a row."""
    letters = takewhile(
        lambda cell: len(cell) == 1 and (cell.isalpha() or cell == "*"), cells[::-1]
    )
    return list(letters)[::-1]
