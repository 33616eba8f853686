"""A packed database: an Arrow file with a row for each sequence, whose letters are mapped.

The columns are `name`, `description` and `codes`, which has a byte for each letter: 0 to 25 for A
to Z, and 26 for "*". The schema's metadata hold the format's version.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.endings import require_ending
from gpustat.io._files.lines import STANDARD_INPUT, describe, reading
from gpustat.io._files.write import draft

if TYPE_CHECKING:
    from gpustat.align import Sequences

VERSION, ENDING = 1, ".seqdb"
_MAGIC, _VERSION_KEY = b"ARROW1\0\0", b"gpustat.sequences.version"


def is_packed(path: FilePath) -> bool:
    """A pipe cannot be mapped, and must not lose its first bytes to this test."""
    if path == STANDARD_INPUT or not Path(path).is_file():
        return False
    with reading(path), Path(path).open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def write(parts: Iterable["Sequences"], path: Path) -> None:
    import pyarrow as pa

    from gpustat.align._sequences.letters import LETTERS

    require_ending(path, [ENDING], is_text=False)
    columns = {"name": pa.large_string(), "description": pa.large_string()}
    schema = pa.schema(columns | {"codes": pa.large_binary()}, {_VERSION_KEY: str(VERSION)})
    try:
        with draft(path) as file, pa.ipc.new_file(str(file), schema) as writer:
            for part in parts:
                if part.alphabet != LETTERS:
                    raise InputError("only texts of the letters A to Z and '*' can be packed")
                texts = [
                    pa.nulls(len(part)) if t is None else t for t in (part.names, part.descriptions)
                ]
                buffers = [None, pa.py_buffer(part._starts), pa.py_buffer(part._codes)]
                codes = pa.Array.from_buffers(pa.large_binary(), len(part), buffers)
                writer.write_batch(pa.record_batch([*texts, codes], schema=schema))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def read(path: FilePath) -> Iterator["Sequences"]:
    """Each part is mapped by itself, so that its pages are released with it."""
    import pyarrow as pa

    def opened() -> tuple[Any, int]:
        with pa.memory_map(str(path)) as file:
            whole = file.read_buffer()
        return pa.ipc.open_file(whole), whole.address

    with reading(path):
        reader = opened()[0]
        version = (reader.schema.metadata or {}).get(_VERSION_KEY)
        if version is None or not reader.num_record_batches:
            raise InputError(f"{describe(path)} is an Arrow file, but not a packed database")
        if int(version) != VERSION:
            raise InputError(
                f"{describe(path)} has version {int(version)} of the packed format, and this "
                f"release reads version {VERSION}; upgrade gpustat-engine, or pack it again"
            )
    for number in range(reader.num_record_batches):
        with reading(path):
            reader, base = opened()
            part = _mapped(path, reader.get_batch(number), base)
        yield part


def _mapped(path: FilePath, batch: Any, base: int) -> "Sequences":
    """The mapping is copy-on-write, since kernels would be compiled again for a read-only array."""
    from gpustat.align import Sequences
    from gpustat.align._sequences.letters import INVALID, LETTERS

    batch.validate(full=True)
    _, offsets, data = batch["codes"].buffers()
    starts = np.frombuffer(offsets, np.int64, len(batch) + 1)
    codes = np.empty(0, np.uint8)
    if size := int(starts[-1] - starts[0]):
        codes = np.asarray(np.memmap(path, np.uint8, "c", data.address - base + starts[0], size))
    if codes.max(initial=0) >= INVALID:
        raise ValueError("it holds a code that is no letter")
    names, descriptions = (
        None if batch[name].null_count else tuple(batch[name].to_numpy(zero_copy_only=False))
        for name in ("name", "description")
    )
    part = Sequences._of_codes(codes, np.diff(starts), LETTERS, names)
    part.descriptions = descriptions
    return part
