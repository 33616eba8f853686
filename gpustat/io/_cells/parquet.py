"""Parquet. Its names make line 1, as they would in text."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet, types

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat.io._cells.texts import SAMPLE_ROWS, TEXT, Batch, Row, Texts
from gpustat.io._cells.values import NULL
from gpustat.io._files.lines import File, reading

_BATCH_CELLS, _MIN_ROWS = 2**18, 2**11  # Each column of a batch takes several calls.
_NARROW = {pa.float32(): np.float32, pa.float16(): np.float16}


class Parquet:
    """An index that pandas saved comes first. Columns of lists or bytes are left out."""

    def __init__(self, path: File) -> None:
        with reading(path), Path(path).open("rb") as stream, parquet.ParquetFile(stream) as file:
            schema, metadata = file.schema_arrow, file.metadata
            sizes = [metadata.row_group(k).total_byte_size for k in range(metadata.num_row_groups)]
            CPU.require(max(sizes, default=0), f"reading {path}", "save it in smaller row groups")
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            self._ranges = [
                span for span in index if isinstance(span, dict) and (span["name"] or span["start"])
            ]
            fields = [field for field in schema if _is_plain(field.type)]
            fields.sort(key=lambda field: field.name not in index)
            self._names = [str(span["name"] or "") for span in self._ranges]
            self._names += [field.name for field in fields]
        self._path, self._metadata, self.width = path, metadata, len(self._names)
        self._types = [pa.int64()] * len(self._ranges) + [field.type for field in fields]

    def rows(self) -> Iterator[Row]:
        header = ["" if name.startswith("__index_level_") else name for name in self._names]
        if any(header):
            yield 1, header
            for batch in self._batches(everything := range(len(header)), [], SAMPLE_ROWS):
                cells = np.asarray(batch.cells(everything)).reshape(len(header), -1)
                yield from zip(batch.lines.tolist(), cells.T.tolist(), strict=True)

    def batches(self, wanted: Collection[int], numeric: Sequence[int]) -> Iterator[Batch]:
        """The `numeric` columns, if asked for together, are float64 where they were stored so."""
        if all("string" in str(kind) for kind in self._types):  # It may repeat its header.
            wanted = range(self.width)
        kinds = {self._types[k] for k in numeric}
        is_stored = all(types.is_float64(kind) or types.is_integer(kind) for kind in kinds)
        size = max(_MIN_ROWS, _BATCH_CELLS // len(wanted))
        return self._batches(wanted, numeric if is_stored else [], size)

    def narrow_floats(self) -> dict[int, Any]:
        """The NumPy types of the float32 and float16 columns, by position."""
        return {k: _NARROW[kind] for k, kind in enumerate(self._types) if kind in _NARROW}

    def _batches(
        self, wanted: Collection[int], numeric: Sequence[int], size: int
    ) -> Iterator[Batch]:
        stored = [k for k in sorted(wanted) if k >= len(self._ranges)]
        with reading(self._path), Path(self._path).open("rb") as stream:
            file, done = parquet.ParquetFile(stream, metadata=self._metadata), 0
            names = [self._names[k] for k in stored]
            for batch in file.iter_batches(size, columns=names, use_threads=False):
                batch.validate(full=True)
                rows = np.arange(done, done := done + len(batch))
                columns = [pa.array(span["start"] + span["step"] * rows) for span in self._ranges]
                by_position = dict(enumerate(columns))
                by_position |= zip(stored, map(batch.column, names), strict=True)
                cells = partial(self._cells, by_position, numeric)
                yield Batch(cells, rows + 2, self.width, done / self._metadata.num_rows)

    def _cells(self, columns: dict[int, Any], numeric: Sequence[int], at: Sequence[int]) -> Any:
        convert = partial(pc.cast, target_type="float64", safe=False) if at is numeric else _texts
        chosen = (columns[k] if k in columns else pa.nulls(len(columns[0])) for k in at)
        with reading(self._path):
            alike = groupby(chosen, lambda column: column.type)
            return pa.concat_arrays([convert(pa.concat_arrays(list(run))) for _, run in alike])


def restore_precision(numbers: Floats, dtype: Any) -> Any:
    """A column in its stored type, which tells resampling how much rounding to allow for in ties.

    Whole numbers and short decimals such as 2.7 come back exactly from their text, so a column of
    those stays float64.
    """
    fractions = np.abs(numbers[numbers % 1 > 0])
    digits = fractions * 10 ** (np.finfo(dtype).precision - 1 - np.floor(np.log10(fractions)))
    return numbers if np.allclose(digits, np.rint(digits), rtol=1e-12) else numbers.astype(dtype)


def _is_plain(kind: Any) -> bool:
    return not (types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind))


def _texts(column: Any) -> Texts:
    if types.is_temporal(column.type) and len(column) > len(distinct := column.unique()):
        return _texts(distinct).take(pc.index_in(column, distinct))  # Printing a date is slow.
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    texts = _numerals(column) if types.is_floating(column.type) else column.cast(TEXT)
    if types.is_timestamp(column.type):
        texts = pc.replace_substring_regex(texts, r" 00:00:00(\.0+)?$", "")
    elif types.is_boolean(column.type):
        texts = pc.ascii_capitalize(texts)
    return texts.fill_null(NULL)


def _numerals(column: Any) -> Texts:
    """Whole numbers may be ids: they get all their digits if exact, and else the form 8.4e+17."""
    values = column.to_numpy(zero_copy_only=False)
    # Arrow prints a float16 with the digits of a wider float: 2.69921875 for 2.7.
    texts = (pa.array(values.astype(str)) if values.itemsize == 2 else column).cast(TEXT)
    is_exact = np.abs(values) <= 2.0 ** (np.finfo(values.dtype).nmant + 1)
    if (is_whole := is_exact & (np.trunc(values) == values)).any():
        digits = pa.array(values[is_whole].astype(np.int64)).cast(texts.type)
        texts = pc.replace_with_mask(texts, is_whole, digits)
    if (is_rounded := np.isfinite(values) & ~is_exact).any():
        powers = [np.format_float_scientific(value, trim="0") for value in values[is_rounded]]
        texts = pc.replace_with_mask(texts, is_rounded, pa.array(powers, texts.type))
    return texts
