"""Pedigrees from files."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.lines import naming

if TYPE_CHECKING:
    from gpustat.io._cells.texts import Row, Texts
    from gpustat.mixed import Pedigree

# For the animal, the sire and the dam, in order of preference. "ID" may be added to any.
_NAMES = (
    ("animal", "individual", "indiv", "ind", "iid", "progeny", "offspring", "calf", "id"),
    ("sire", "father", "pat", "parent1", "maleparent", "pollenparent"),
    ("dam", "mother", "mat", "parent2", "femaleparent", "seedparent"),
)
_FAMILY = re.compile(r"#?fid|(fam|family|ped|pedigree|kindred)[ _.]?(id)?", re.IGNORECASE)


def read_pedigree(
    path: FilePath,
    *,
    columns: Sequence[str | int] | None = None,
    groups: Iterable[str | int] = (),
    use_inbreeding: bool = True,
    unknown: str | int | Iterable[str | int] = (),
    family_ids: bool | None = None,
    sheet: str | None = None,
) -> "Pedigree":
    r"""Read animals, sires and dams from delimited text, a workbook or Parquet.

    The columns are found by their names if there is a header, and are otherwise the first three.
    PLINK's .fam and .ped files have the family before them.

    Parameters
    ----------
    path : str or path
        Delimited text, which may be compressed, or a file that ends in .xlsx or .parquet.
    columns : sequence of str or int, optional
        The names of the animal, sire and dam columns, if they are unusual. Positions, counted from
        0, say that the file has no header.
    groups : iterable
        The parents that stand for genetic groups of unknown parents.
    use_inbreeding : bool
        Whether the relationship matrix accounts for inbreeding.
    unknown : str, int or list of those
        Further codes for an unknown parent, such as 9999. An empty cell, 0 and NA need no mention.
    family_ids : bool, optional
        If True, ids are told apart by a column of families, and become FID_IID. If False, that
        column is ignored. By default an id that occurs in two families is refused.
    sheet : str, optional
        The name of the sheet, if a workbook has several.

    Returns
    -------
    gpustat.mixed.Pedigree

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpustat import io
    >>> _ = Path("herd.csv").write_text("Animal,Father,Mother\na,0,0\nb,a,0\nc,a,b\n")
    >>> io.read_pedigree("herd.csv").inbreeding.to_dict()
    {'a': 0.0, 'b': 0.0, 'c': 0.25}
    """
    import pandas as pd
    import pyarrow as pa

    from gpustat.io._cells.rows import Rows
    from gpustat.io._cells.table import describes_columns
    from gpustat.io._cells.texts import joined, usual_width
    from gpustat.io._genetics.families import require_joined
    from gpustat.mixed import Pedigree

    if columns is not None and len(set(columns)) != 3:
        raise InputError(f"columns must name the animal, sire and dam columns, not {columns!r}")
    with naming(path):
        rows = Rows(path, sheet, by_columns=True)
        sample = [cells for _, cells in rows.sample]
        width = usual_width(rows.sample)[0]
        is_plink = _is_plink(path, sample) and 0 not in (columns or ())
        skip, positions = _layout(rows.sample, width, columns or ((1, 2, 3) if is_plink else None))
        skip = max(skip, rows.has_names)
        header = sample[skip - 1] if skip and sample else []
        if header and sample[skip + 1 :] and describes_columns(sample[skip], sample[skip + 1 :]):
            skip += 1
        if family_ids is not False:
            named = [0] if is_plink else _family_columns(header, width)
            positions += [position for position in named if position not in positions][:1]
        min_width = max(positions) + 1
        widths = range(min_width, max(usual_width(rows.sample[skip:])[0], min_width) + 1)
        lines, arrays = rows.columns(positions, skip, header, widths)
        if not len(lines):
            raise InputError("there are no animals")
        texts = list(map(joined, arrays))
        del arrays
        groups = [groups] if isinstance(groups, str) else list(groups)
        animals = [_ids(path, column, texts, lines, groups) for column in texts[:3]]
        if len(texts) > 3:
            animals = _within_families(texts[3].to_pandas(), animals, family_ids, groups, unknown)
        elif family_ids:
            require_joined(pd.Series(animals[0]))
        del texts
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow keeps.
        ids = pd.Series(animals[0], pd.Index(lines, name="line"), copy=False)
        return Pedigree(ids, animals[1], animals[2], groups, use_inbreeding, unknown=unknown)


def _is_plink(path: FilePath, sample: list[list[str]]) -> bool:
    """Family, animal, sire, dam and sex, without a header. Other programs also use .ped."""
    from gpustat.mixed._design.ids import means_unknown

    suffixes = {suffix.lower() for suffix in Path(path).suffixes[-2:]}
    if not sample or min(map(len, sample)) < 5 or _plain(sample[0][1]) in _NAMES[0]:
        return False
    if ".ped" not in suffixes or min(map(len, sample)) < 6:
        return bool(suffixes & {".fam", ".tfam"})
    families, ids, sires, dams, sexes = zip(*(cells[:5] for cells in sample), strict=True)
    if any(map(means_unknown, ids)) or not all(
        len(sex) == 1 or sex == "-9" or means_unknown(sex) for sex in sexes
    ):
        return False
    # If the first two columns were an animal and its sire, it would have one, and not itself.
    pairs = set(zip(families, ids, strict=True))
    if len(pairs) > len(set(families)) or families == ids:
        return True
    parents = {parent for parent in sires + dams if not means_unknown(parent)}
    return 2 * len(parents & set(ids)) >= len(parents)


def _family_columns(header: list[str], width: int) -> list[int]:
    has_row_names = len(header) == width - 1
    return [
        position + has_row_names for position, name in enumerate(header) if _FAMILY.fullmatch(name)
    ]


def _within_families(
    families: Any, columns: list[Any], family_ids: bool | None, groups: list[Any], unknown: Any
) -> list[Any]:
    """The animals, sires and dams as FID_IID where that is asked for. Groups span families."""
    import numpy as np
    import pandas as pd

    from gpustat.io._genetics.families import needs_families, with_family
    from gpustat.mixed._design.ids import as_ids, known_animals, refuse_unknown_codes

    if not needs_families(families, pd.Series(columns[0]), family_ids):
        return columns
    ids = pd.concat([pd.Series(as_ids(column, "ids")) for column in columns], ignore_index=True)
    codes, distinct = known_animals(ids.mask(ids.isin(as_ids(groups, "groups"))), "ids", unknown)
    # Joined to a family, a code for unknown would no longer look like one.
    added = np.arange(codes[: len(families)].max() + 1, len(distinct))
    refuse_unknown_codes(distinct, added, (), "the parents")
    joined = ids.mask(codes >= 0, with_family(pd.concat([families] * 3, ignore_index=True), ids))
    return [
        joined.array[start : start + len(families)] for start in range(0, len(ids), len(families))
    ]


def _ids(
    path: FilePath, texts: "Texts", columns: "list[Texts]", lines: Any, groups: list[Any]
) -> Any:
    """Integers if all the known ones are, which is much faster."""
    from gpustat.io._cells.values import integers, refuse_grouped_twins, refuse_mangled_ids
    from gpustat.mixed._design.ids import means_unknown

    numbers, others = integers(texts)
    words = (text.as_py() for part in (others[:100], others) for text in part.unique())
    if all(means_unknown(word) and word not in groups for word in words):
        return numbers
    refuse_mangled_ids(path, texts, lines)
    refuse_grouped_twins(texts, columns, lines)
    return texts.to_pandas().array


def _layout(
    sample: "list[Row]", width: int, columns: Sequence[str | int] | None
) -> tuple[int, list[int]]:
    """How many rows precede the animals, and the positions of the three columns."""
    if columns is not None and all(isinstance(column, int) for column in columns):
        if min(positions := list(map(int, columns))) < 0:
            raise InputError(f"positions of columns count from 0, but they are {positions}")
        return 0, positions
    wanted = _NAMES if columns is None else [(_plain(str(column)),) for column in columns]
    for number, (_, cells) in enumerate(sample):
        if len(cells) >= max(width - 1, 3) and (positions := _find(cells, wanted, columns is None)):
            # R writes no name over its row names.
            has_row_names = len(cells) == width - 1 and all(
                row[-1] for _, row in sample[number + 1 :]
            )
            return number + 1, [position + has_row_names for position in positions]
    if columns is not None:
        raise InputError(f"no header has the columns {list(columns)}")
    if width < 3:
        raise InputError("a pedigree needs three columns: animal, sire and dam")
    return _rows_before_animals(sample, width), [0, 1, 2]


def _plain(name: str) -> str:
    letters = re.sub(r"[\W_]", "", name.lower())
    return letters if letters in ("id", "iid") else letters.removeprefix("id").removesuffix("id")


def _find(cells: list[str], wanted: Sequence[Sequence[str]], may_guess: bool) -> list[int]:
    """The positions of the three columns if this row is a header, else nothing."""
    names = list(map(_plain, cells))
    positions = [
        next((names.index(name) for name in known if name in names), -1) for known in wanted
    ]
    others = [position for position, name in enumerate(names) if name and position not in positions]
    # Every pedigree has its animals, but one may lack a parent and have a year or a sex instead.
    if may_guess and positions[0] < 0 and positions.count(-1) == len(others) == 1:
        positions[0] = others[0]
    if may_guess and positions.count(-1) == 1:
        raise InputError(
            f"cannot tell the animal, sire and dam among {cells}; pass columns= "
            "(--pedigree-columns), and add a column of 0 for a parent that the file lacks"
        )
    for position in positions if -1 not in positions else ():
        if names.count(names[position]) > 1:
            raise InputError(f"the header has the column {cells[position]!r} twice; rename one")
    return [] if -1 in positions else positions


def _rows_before_animals(sample: "list[Row]", width: int) -> int:
    """Titles and an unfamiliar header: words that no other row has, above numbered ids."""
    from gpustat.mixed._design.ids import means_unknown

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
