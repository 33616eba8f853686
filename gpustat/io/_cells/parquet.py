"""Parquet. Its names make line 1, as they would in text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet, types

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat.io._cells.block import CELLS, Block, Texts, in_blocks
from gpustat.io._cells.values import NULL
from gpustat.io._files.lines import File, reading

_MIN_ROWS = 2048  # In a block. Each of its columns takes several calls.


def read_blocks(path: File) -> Iterator[Block]:
    """An index that pandas saved comes first. Columns of lists or bytes are left out."""
    with reading(path), Path(path).open("rb") as stream, parquet.ParquetFile(stream) as file:
        schema, metadata = file.schema_arrow, file.metadata
        sizes = [metadata.row_group(k).total_byte_size for k in range(metadata.num_row_groups)]
        CPU.require(max(sizes, default=0), f"reading {path}", "save it in smaller row groups")
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        ranges = [
            span for span in index if isinstance(span, dict) and (span["name"] or span["start"])
        ]
        positions = [k for k, field in enumerate(schema) if _is_plain(field.type)]
        names = schema.names
        positions.sort(key=lambda position: names[position] not in index)
        header = [str(span["name"] or "") for span in ranges]
        header += ["" if names[k].startswith("__index_level_") else names[k] for k in positions]
        if not any(header):
            return
        yield from in_blocks([(1, header)])
        done = 0
        for batch in file.iter_batches(max(_MIN_ROWS, CELLS // len(header)), use_threads=False):
            rows = np.arange(done, done := done + len(batch))
            columns = [pa.array(span["start"] + span["step"] * rows) for span in ranges]
            columns += map(batch.column, positions)
            by_row = np.arange(len(rows) * len(header)).reshape(len(header), -1).T.ravel()
            cells = pa.concat_arrays(list(map(_texts, columns))).take(by_row).fill_null(NULL)
            cells.validate(full=True)
            yield Block.of(
                cells, rows + 2, np.full(len(rows), len(header)), done / metadata.num_rows
            )


def narrow_floats(path: File) -> dict[str, Any]:
    """The NumPy types of the float32 and float16 columns, by name."""
    with reading(path), Path(path).open("rb") as stream:
        schema = parquet.read_schema(stream)
    narrow = {pa.float32(): np.float32, pa.float16(): np.float16}
    return {field.name: narrow[field.type] for field in schema if field.type in narrow}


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
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if types.is_floating(column.type):
        return _numerals(column)
    texts = column.cast(pa.large_string())
    if types.is_timestamp(column.type):
        return pc.replace_substring_regex(texts, r" 00:00:00(\.0+)?$", "")
    return pc.ascii_capitalize(texts) if types.is_boolean(column.type) else texts


def _numerals(column: Any) -> Texts:
    """Whole numbers may be ids: they get all their digits if exact, and else the form 8.4e+17."""
    values = column.to_numpy(zero_copy_only=False)
    # Arrow prints a float16 with the digits of a wider float: 2.69921875 for 2.7.
    texts = (pa.array(values.astype(str)) if values.itemsize == 2 else column).cast(
        pa.large_string()
    )
    is_exact = np.abs(values) <= 2.0 ** (np.finfo(values.dtype).nmant + 1)
    if (is_whole := is_exact & (np.trunc(values) == values)).any():
        digits = pa.array(values[is_whole].astype(np.int64)).cast(texts.type)
        texts = pc.replace_with_mask(texts, is_whole, digits)
    if (is_rounded := np.isfinite(values) & ~is_exact).any():
        powers = [np.format_float_scientific(value, trim="0") for value in values[is_rounded]]
        texts = pc.replace_with_mask(texts, is_rounded, pa.array(powers, texts.type))
    return texts
