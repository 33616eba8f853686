"""Parquet. Its names make line 1, as they would in text."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from gpustat._backend.device import CPU
from gpustat._core.types import FilePath
from gpustat.io._cells.texts import CELLS, Batch, Part
from gpustat.io._files.lines import reading

_MIN_ROWS = 2048  # In a batch. Each of its columns takes several calls.


def read_parts(path: FilePath) -> Iterator[Part]:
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
        yield [(1, header)]
        done = 0
        for batch in file.iter_batches(max(_MIN_ROWS, CELLS // len(header)), use_threads=False):
            batch.validate(full=True)
            rows = np.arange(done, done := done + len(batch))
            columns = [pa.array(span["start"] + span["step"] * rows) for span in ranges]
            for column in map(batch.column, positions):
                is_coded = pa.types.is_dictionary(column.type)
                columns.append(column.dictionary_decode() if is_coded else column)
            yield Batch(columns, rows + 2, done / metadata.num_rows)


def _is_plain(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind))
