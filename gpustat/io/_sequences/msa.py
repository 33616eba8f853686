"""Multiple alignments as aligned FASTA, Clustal and Stockholm, and from PHYLIP."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain, product
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, cast

import numpy as np

from gpustat._core.checks import choice
from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.endings import ending_of, require_ending
from gpustat.io._files.limits import SEQUENCES
from gpustat.io._files.lines import PIECE, Lines, describe, read_lines
from gpustat.io._files.write import write_text
from gpustat.io._sequences.records import read_records

if TYPE_CHECKING:
    from gpustat.align import MultipleAlignment

Format: TypeAlias = Literal["fasta", "clustal", "stockholm"]

ENDINGS: dict[Format, tuple[str, ...]] = {
    "fasta": (".fa", ".fasta", ".afa", ".faa", ".fna"),
    "clustal": (".aln", ".clustal", ".clw"),
    "stockholm": (".sto", ".stk", ".sth", ".stockholm"),
}
_UNWRITTEN = ".phy", ".phylip"
_LINE_WIDTH = 60
# Each aligner that writes Clustal's layout has a title of its own.
_CLUSTAL_TITLE = re.compile(r"[^>@;#]*?(clustal|muscle|kalign|alignment)", re.IGNORECASE)
_PHYLIP_TITLE = re.compile(r"([1-9]\d{0,8})\s+(\d{1,9})(\s+[ISis])?")
# Kalign writes a description one space after the name, and pads it. Clustal can count the letters.
_ROW = re.compile(r"(?P<name>\S+)(\s+| \S.*(\s\s|\t))(?P<letters>[^\s\d]+)(\s+\d+)?")
_GROUPED_ROW = re.compile(r"(?P<name>\S+)\s+(?P<letters>([^\s\d]{10} )+[^\s\d]{1,10})")  # EMBOSS's.
_UNREAD_TITLES = {
    "#NEXUS": "NEXUS",
    "!!AA_MULTIPLE": "MSF",
    "!!NA_MULTIPLE": "MSF",
    "PILEUP": "MSF",
}


def read_msa(path: FilePath) -> dict[str, str]:
    """Read a multiple alignment from aligned FASTA, Stockholm, Clustal or PHYLIP.

    The format is told from the text. Clustal's layout is read as Clustal, MAFFT, MUSCLE, Kalign,
    ProbCons and EMBOSS write it, and PHYLIP may be sequential or interleaved.

    Parameters
    ----------
    path : path
        A file of one alignment, which may be compressed, or "-" for standard input.

    Returns
    -------
    dict of str to str
        The rows as they are spelled in the file. A row's name is its first word, and must not be
        that of another row.

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpustat import io
    >>> _ = Path("pair.fa").write_text(">a\\nMKWVT\\n>b\\nMK-VT\\n")
    >>> io.read_msa("pair.fa")
    {'a': 'MKWVT', 'b': 'MK-VT'}
    """
    return msa_rows(path, read_lines(path, SEQUENCES))


def msa_rows(
    path: FilePath, lines: Lines, descriptions: dict[str, str] | None = None
) -> dict[str, str]:
    """The rows in a file's lines. What follows the names in FASTA is added to `descriptions`."""
    first = next((row for row in lines if row[1]), (1, ""))
    for title, name in _UNREAD_TITLES.items():
        if first[1].upper().startswith(title):
            raise InputError(f"{describe(path)} is {name}; save the alignment as FASTA instead")
    is_stockholm = first[1].upper().startswith("# STOCKHOLM")
    if is_stockholm or _CLUSTAL_TITLE.match(first[1]):
        return _interleaved(path, lines, needs_end=is_stockholm)
    if sizes := _PHYLIP_TITLE.fullmatch(first[1]):
        return _phylip(path, [row for row in lines if row[1]], int(sizes[1]), int(sizes[2]))
    rows: dict[str, str] = {}
    for records in read_records(path, chain([first], lines), PIECE, keeps_stop=True):
        for line, name, text in zip(records.lines, records.names, records.texts(), strict=True):
            if name in rows:
                raise _repeated(path, line, name)
            rows[name] = text
        if descriptions is not None:
            described = zip(records.names, records.descriptions, strict=True)
            descriptions.update((name, text) for name, text in described if text)
    return rows


def _interleaved(path: FilePath, lines: Lines, needs_end: bool) -> dict[str, str]:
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
        if not (row := _ROW.fullmatch(line) or _GROUPED_ROW.fullmatch(line)):
            raise InputError(f"{describe(path)}, line {number}: expected a name and its letters")
        if row["name"] in block:
            raise _repeated(path, number, row["name"])
        block.add(row["name"])
        pieces[row["name"]].append(row["letters"].replace(" ", ""))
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


def _repeated(path: FilePath, line: int, name: str) -> InputError:
    return InputError(f"{describe(path)}, line {line}: {name} occurs twice; rename one of the rows")


def _phylip(path: FilePath, lines: list[tuple[int, str]], count: int, width: int) -> dict[str, str]:
    """The file does not say its layout, so take the one that gives rows of the stated length.

    A name is the first word, or in the strict form the first ten characters.
    """
    if any(_PHYLIP_TITLE.fullmatch(line) for _, line in lines):
        raise InputError(f"{describe(path)} holds several alignments; split it before each of them")
    for is_strict, is_interleaved in product([False, True], [True, False]):
        names, pieces, length = list[tuple[int, str]](), list[list[str]](), width
        for position, (number, line) in enumerate(lines):
            words = line.split()
            if position < count if is_interleaved else length >= width:
                name, *words = [line[:10].strip(), *line[10:].split()] if is_strict else words
                names.append((number, name))
                pieces.append([])
                length = 0
            pieces[position % count if is_interleaved else -1] += words
            length += sum(map(len, words))
        texts = ["".join(words) for words in pieces]
        if len(texts) == count and all(len(text) == width for text in texts):
            rows: dict[str, str] = {}
            for (number, name), text in zip(names, texts, strict=True):
                if name in rows:
                    raise _repeated(path, number, name)
                rows[name] = text
            return rows
    raise InputError(
        f"{describe(path)} starts like PHYLIP, but does not hold the {count} rows of {width} "
        "columns that its first line promises; is the file cut short?"
    )


def format_msa(msa: "MultipleAlignment | Mapping[str, str]", format: Format = "fasta") -> str:
    """Turn a multiple alignment into text that `read_msa` and other programs read.

    Parameters
    ----------
    msa : gpustat.align.MultipleAlignment or dict of str to str
        A result of `align.multiple`, or aligned rows by name. A name ends at a space in all these
        formats, so its spaces become underscores.
    format : {"fasta", "clustal", "stockholm"}
        FASTA and Stockholm also hold the sequences' descriptions.

    Returns
    -------
    str

    Examples
    --------
    >>> from gpustat import io
    >>> print(io.format_msa({"a": "MKWVT", "b": "MK-VT"}, "stockholm"), end="")
    # STOCKHOLM 1.0
    a   MKWVT
    b   MK-VT
    //
    """
    from gpustat.align._sequences.rows import encode_rows

    chosen = choice(format, "format", ENDINGS)
    given, described = (
        cast("Mapping[str, str]", getattr(msa, "rows", msa)),
        getattr(msa, "descriptions", {}),
    )
    rows, descriptions = dict[str, str](), dict[str, str]()
    for label in encode_rows(given)[0]:
        name = "_".join(str(label).split())
        if not name or name in rows or (chosen != "fasta" and name.startswith(("#", "//"))):
            raise InputError(f"{chosen} could not tell a row by the name {name!r}; rename it")
        rows[name] = given[cast("str", label)]
        if label in described:
            descriptions[name] = " ".join(described[label].split())
    if chosen == "fasta":
        lines = _fasta(rows, descriptions)
    elif not any(rows.values()):
        raise InputError(f"{chosen} cannot hold an alignment without columns; choose fasta")
    else:
        lines = _clustal(rows) if chosen == "clustal" else _stockholm(rows, descriptions)
    return "\n".join(lines) + "\n"


def write_msa(
    msa: "MultipleAlignment | Mapping[str, str]", path: FilePath, format: Format | None = None
) -> None:
    """Save a multiple alignment.

    Parameters
    ----------
    msa : gpustat.align.MultipleAlignment or dict of str to str
        As for `format_msa`.
    path : path
        The file to write, whole or not at all. It is compressed if its name says so.
    format : {"fasta", "clustal", "stockholm"}, optional
        By default a name that ends in .aln gives Clustal, one in .sto or .stk gives Stockholm, and
        others give FASTA.

    Examples
    --------
    >>> from gpustat import io
    >>> io.write_msa({"a": "MKWVT", "b": "MK-VT"}, "pair.aln")
    >>> io.read_msa("pair.aln")
    {'a': 'MKWVT', 'b': 'MK-VT'}
    """
    write_text(format_msa(msa, format_for(Path(path), format)), Path(path))


def format_for(path: Path, format: Format | None) -> Format:
    """The format to write, which the file's name must not contradict."""
    named = [name for name, endings in ENDINGS.items() if ending_of(path) in endings]
    asked = choice(format or (*named, "fasta")[0], "format", ENDINGS)
    chosen = next(name for name in ENDINGS if name == asked)
    require_ending(path, ENDINGS[chosen])
    # Many programs give the ending .aln to aligned FASTA.
    is_other = named not in ([], [chosen]) and (chosen, ending_of(path)) != ("fasta", ".aln")
    if is_other or ending_of(path) in _UNWRITTEN:
        raise InputError(
            f"{path} cannot be written as {chosen}; end its name in {ENDINGS[chosen][0]}"
        )
    return chosen


def _fasta(rows: dict[str, str], descriptions: dict[str, str]) -> Iterator[str]:
    for name, text in rows.items():
        yield f">{name} {descriptions.get(name, '')}".rstrip()
        yield from (text[k : k + _LINE_WIDTH] for k in range(0, len(text), _LINE_WIDTH))


def _clustal(rows: dict[str, str]) -> Iterator[str]:
    """A star marks a column in which every row has the same letter."""
    from gpustat.align._sequences.rows import GAP, encode_rows

    codes, margin = encode_rows(rows)[1], max(map(len, rows)) + 3
    stars = "".join(np.where((codes == codes[0]).all(axis=0) & (codes[0] != GAP), "*", " "))
    yield "CLUSTAL format multiple sequence alignment by gpustat\n"
    for k in range(0, len(stars), _LINE_WIDTH):
        yield ""
        for name, text in (*rows.items(), ("", stars)):
            yield name.ljust(margin) + text[k : k + _LINE_WIDTH]


def _stockholm(rows: dict[str, str], descriptions: dict[str, str]) -> Iterator[str]:
    margin = max(map(len, rows)) + 3
    yield "# STOCKHOLM 1.0"
    yield from (f"#=GS {name} DE {text}" for name, text in descriptions.items())
    yield from (name.ljust(margin) + text for name, text in rows.items())
    yield "//"
