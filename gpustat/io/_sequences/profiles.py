"""Position-specific scoring matrices, and the multiple alignments that they are built from."""

import re
from collections import Counter, defaultdict
from itertools import chain, takewhile
from typing import TYPE_CHECKING

from gpustat._errors import InputError
from gpustat.io._files.limits import SCORES, SEQUENCES
from gpustat.io._files.lines import PIECE, File, Lines, describe, naming, read_lines, stem
from gpustat.io._sequences.records import read_records

if TYPE_CHECKING:
    from gpustat.align import Profile

_MIN_LETTERS = 4
_PSIBLAST_TITLE = ["Last", "position-specific"]
# Each aligner that writes Clustal's layout has a title of its own.
_CLUSTAL_TITLE = re.compile(r"[^>@;#]*?(clustal|muscle|kalign|alignment)", re.IGNORECASE)
# Kalign writes a description one space after the name, and pads it. Clustal can count the letters.
_ROW = re.compile(r"(?P<name>\S+)(\s+| \S.*(\s\s|\t))(?P<letters>[^\s\d]+)(\s+\d+)?")


def read_pssm(path: File) -> "Profile":
    """A profile from PSI-BLAST's `-out_ascii_pssm`, or from a table with a column per letter.

    Ahead of its scores, a row may have its position and its consensus letter.
    """
    from gpustat.align import Profile
    from gpustat.io._cells.rows import Rows

    lines = read_lines(path, SCORES)
    is_psiblast = next((line.split()[:2] for _, line in lines if line), []) == _PSIBLAST_TITLE
    rows = (
        [(number, line.split()) for number, line in lines if line]
        if is_psiblast
        else [(number, list(filter(None, cells))) for number, cells in Rows(path, limits=SCORES)]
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
        consensus += "".join(cell for cell in cells[:labels] if cell.isalpha())
    with naming(path):
        return Profile("".join(letters), scores, stem(path), consensus)


def _letters(cells: list[str]) -> list[str]:
    """The single letters at the end of a row."""
    letters = takewhile(
        lambda cell: len(cell) == 1 and (cell.isalpha() or cell == "*"), cells[::-1]
    )
    return list(letters)[::-1]


def read_msa(path: File) -> dict[str, str]:
    """The rows of a multiple alignment by name, from aligned FASTA, Stockholm or Clustal.

    A row's name is its first word, and must not be that of another row.
    """
    lines = read_lines(path, SEQUENCES)
    first = next((row for row in lines if row[1]), (1, ""))
    is_stockholm = first[1].upper().startswith("# STOCKHOLM")
    if is_stockholm or _CLUSTAL_TITLE.match(first[1]):
        return _interleaved(path, lines, needs_end=is_stockholm)
    rows: dict[str, str] = {}
    for records in read_records(path, chain([first], lines), PIECE, keeps_stop=True):
        for line, name, text in zip(records.lines, records.names, records.texts(), strict=True):
            if name in rows:
                raise _repeated(path, line, name)
            rows[name] = text
    return rows


def _interleaved(path: File, lines: Lines, needs_end: bool) -> dict[str, str]:
    """Blocks of lines that each hold a name and a piece of its row."""
    pieces, block, previous = defaultdict[str, list[str]](list), set[str](), 0
    for number, line in lines:
        if line == "//":
            if any(line for _, line in lines):
                raise InputError(f"{describe(path)} holds several alignments; split it at '//'")
            break
        if not line.strip("*:. \t"):  # Clustal marks conserved columns with these.
            continue
        block, previous = block if number == previous + 1 else set(), number
        if line[0] == "#":
            continue
        if not (row := _ROW.fullmatch(line)):
            raise InputError(f"{describe(path)}, line {number}: expected a name and its letters")
        if row["name"] in block:
            raise _repeated(path, number, row["name"])
        block.add(row["name"])
        pieces[row["name"]].append(row["letters"])
    else:
        if needs_end:
            raise InputError(f"{describe(path)} does not end with '//'; is the file cut short?")
    if not pieces:
        raise InputError(f"{describe(path)} holds no sequences")
    rows = {name: "".join(texts) for name, texts in pieces.items()}
    shortest, longest = (extreme(rows, key=lambda name: len(rows[name])) for extreme in (min, max))
    if len(rows[shortest]) < len(rows[longest]):
        raise InputError(
            f"{describe(path)}: {longest} has {len(rows[longest])} columns, but {shortest} has "
            f"{len(rows[shortest])}; is the file cut short, or is a name used for two rows?"
        )
    return rows


def _repeated(path: File, line: int, name: str) -> InputError:
    return InputError(f"{describe(path)}, line {line}: {name} occurs twice; rename one of the rows")
