"""Pedigrees from files."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING

from gpustat._errors import InputError
from gpustat.io._rows import SAMPLE_LINES, File, Row, read_rows, refuse_mangled_ids, usual_width

if TYPE_CHECKING:
    from gpustat.mixed import Pedigree

# For the animal, the sire and the dam, in order of preference. "ID" may be added to any.
_NAMES = (
    ("animal", "individual", "indiv", "ind", "iid", "progeny", "offspring", "calf", "id"),
    ("sire", "father", "pat", "parent1", "maleparent", "pollenparent"),
    ("dam", "mother", "mat", "parent2", "femaleparent", "seedparent"),
)


def read_pedigree(
    path: File,
    *,
    columns: Sequence[str | int] | None = None,
    groups: Iterable[str | int] = (),
    use_inbreeding: bool = True,
) -> "Pedigree":
    """Read animals, sires and dams from delimited text, which may be gzipped.

    Columns are found by their names if there is a header, and are otherwise the first three.

    Args:
        columns: The names of the animal, sire and dam columns, if they are unusual; or their
            positions from 0, which declares that there is no header.
    """
    import pandas as pd

    from gpustat.mixed import Pedigree

    if columns is not None and len(set(columns)) != 3:
        raise InputError(f"columns must name the animal, sire and dam columns, not {columns!r}")
    rows = read_rows(path)
    sample = list(islice(rows, SAMPLE_LINES))
    try:
        skipped, places = _layout(sample, columns)
        width = max(usual_width(sample[skipped:])[0], max(places) + 1)
        lines, ids, sires, dams = [], [], [], []
        for line, cells in chain(sample[skipped:], rows):
            if len(cells) <= max(places) or any(cells[width:]):
                raise InputError(
                    f"line {line} has {len(cells)} cell(s), not {width}; "
                    "write 0 for an unknown parent"
                )
            if skipped and cells == sample[skipped - 1][1]:  # Files were joined, headers and all.
                continue
            lines.append(line)
            ids.append(cells[places[0]])
            sires.append(cells[places[1]])
            dams.append(cells[places[2]])
        if not lines:
            raise InputError("there are no animals")
        for column in (ids, sires, dams):
            refuse_mangled_ids(path, column, lines)
        animals = pd.Series(ids, pd.Index(lines, name="line"))
        return Pedigree(animals, pd.Series(sires), pd.Series(dams), groups, use_inbreeding)
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None


def _layout(sample: list[Row], columns: Sequence[str | int] | None) -> tuple[int, list[int]]:
    """How many rows precede the animals, and the places of the three columns."""
    if columns is not None and all(isinstance(column, int) for column in columns):
        return 0, list(map(int, columns))
    wanted = _NAMES if columns is None else [(_plain(str(column)),) for column in columns]
    width = usual_width(sample)[0]
    for number, (_, cells) in enumerate(sample):
        if len(cells) >= max(width - 1, 3) and (places := _find(cells, wanted, columns is None)):
            # R writes no name over its row names.
            has_row_names = len(cells) == width - 1 and all(
                row[-1] for _, row in sample[number + 1 :]
            )
            return number + 1, [place + has_row_names for place in places]
    if columns is not None:
        raise InputError(f"no header has the columns {list(columns)}")
    if width < 3:
        raise InputError("a pedigree needs three columns: animal, sire and dam")
    return _rows_before_animals(sample, width), [0, 1, 2]


def _plain(name: str) -> str:
    letters = re.sub(r"[\W_]", "", name.lower())
    return letters if letters in ("id", "iid") else letters.removeprefix("id").removesuffix("id")


def _find(cells: list[str], wanted: Sequence[Sequence[str]], may_guess: bool) -> list[int]:
    """The places of the three columns if this row is a header, else nothing."""
    names = list(map(_plain, cells))
    places = [next((names.index(name) for name in known if name in names), -1) for known in wanted]
    others = [place for place, name in enumerate(names) if name and place not in places]
    if may_guess and places.count(-1) == len(others) == 1:
        places[places.index(-1)] = others[0]
    if may_guess and places.count(-1) == 1:
        raise InputError(f"cannot tell the animal, sire and dam among {cells}; pass columns=")
    for place in places if -1 not in places else ():
        if names.count(names[place]) > 1:
            raise InputError(f"the header has the column {cells[place]!r} twice; rename one")
    return [] if -1 in places else places


def _rows_before_animals(sample: list[Row], width: int) -> int:
    """Titles and an unfamiliar header: words that no other row has, above numbered ids."""
    from gpustat.mixed._ids import means_unknown

    def is_word(cell: str) -> bool:
        return not any(map(str.isdigit, cell))

    for number, (line, cells) in enumerate(sample):
        later = [row for _, row in sample[number + 1 :]]
        is_words = " " in cells[0] or (is_word(cells[0]) and not is_word(sample[-1][1][0]))
        is_title = len(cells) != width or (is_words and not any(cells[1:]))
        if is_title and not cells[0].isdigit() and not any(cells[0] in row for row in later):
            continue
        used = {cell for row in later for cell in row[:3]}
        if any(means_unknown(cell) or cell in used for cell in cells[:3]):
            return number
        if sum(map(is_word, cells[:3])) == 0:
            return number
        if width > 3 or any(is_word(row[0]) for row in later):
            raise InputError(
                f"cannot tell what line {line} is: {cells}. If it is a header, pass the names of "
                "the animal, sire and dam as columns=; if it is an animal, pass columns=(0, 1, 2)"
            )
    return len(sample)
