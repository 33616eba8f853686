"""A study on disk: a manifest, and a file for each block, which is written atomically."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpustat._core.files import durably
from gpustat._errors import InputError
from gpustat.study._blocks import Block, Failure, Finished, Outcome, failure
from gpustat.study._manifest import Manifest

_LOCK, _DRAFT = ".lock", ".draft"


class Folder:
    def __init__(self, path: Any) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise InputError(f"a study's folder must be a path, not {path!r}")
        self.path = Path(path).expanduser().absolute()  # A trial may change the working folder.
        self._manifest = self.path / "manifest.json"
        self._results, self._failures = self.path / "blocks", self.path / "failures"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder for writing. The system releases the lock if the process dies."""
        from filelock import FileLock, Timeout

        if self.path.exists() and not self._holds_only_a_study():
            raise InputError(f"{self.path} holds something other than a study; choose another out")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"another process is running the study in {self.path}; wait for it, or look at "
                "its results so far with study.load"
            ) from None
        with lock:
            yield

    def _holds_only_a_study(self) -> bool:
        return self.path.is_dir() and (
            self._manifest.exists() or all(p.name in (_LOCK, _DRAFT) for p in self.path.iterdir())
        )

    def finished(self, blocks: Iterable[Block]) -> list[Block]:
        """Those of the blocks whose results are stored."""
        names = {path.stem for path in self._results.glob("*.parquet")}
        return [block for block in blocks if _name(block) in names]

    def manifest(self) -> Manifest | None:
        return Manifest.read(self._manifest) if self._manifest.is_file() else None

    def write_manifest(self, manifest: Manifest) -> None:
        text = manifest.to_text().encode()
        if not (self._manifest.exists() and self._manifest.read_bytes() == text):
            self._write(self._manifest, text)

    def outcomes(self, blocks: Iterable[Block]) -> dict[tuple[str, int], Outcome]:
        """The stored outcomes of the blocks that have been run."""
        tried = {
            path.stem for folder in (self._results, self._failures) for path in folder.glob("*")
        }
        outcomes = {block.key: self._read(block) for block in blocks if _name(block) in tried}
        return {key: outcome for key, outcome in outcomes.items() if outcome}

    def store(self, block: Block, outcome: Outcome) -> None:
        results, note = self._files(block)
        if isinstance(outcome, Failure):
            self._write(note, json.dumps(vars(outcome), indent=1).encode())
        else:
            self._write(results, _as_parquet(block, outcome))
            note.unlink(missing_ok=True)

    def _files(self, block: Block) -> tuple[Path, Path]:
        return self._results / f"{_name(block)}.parquet", self._failures / f"{_name(block)}.json"

    def _read(self, block: Block) -> Outcome | None:
        for path in self._files(block):
            try:
                data = path.read_bytes()
            except FileNotFoundError:
                continue
            try:
                read = _read_results if path.parent == self._results else _read_failure
                return read(data, block)
            except (KeyError, OSError, RecursionError, TypeError, ValueError) as error:
                raise InputError(
                    f"{path} is damaged ({error}); delete it, and the next run will redo that block"
                ) from None
        return None

    def _write(self, path: Path, data: Any) -> None:
        try:
            path.parent.mkdir(exist_ok=True)
            with durably(path, self.path / _DRAFT) as file:
                file.write(data)
        except OSError as error:
            raise OSError(
                error.errno,
                f"{error.strerror}, so {path} was not written. The finished blocks are safe, and "
                "the same call resumes from them",
            ) from error


def _name(block: Block) -> str:
    return f"{hashlib.sha256(block.cell.key.encode()).hexdigest()[:16]}-{block.number:06}"


def _as_parquet(block: Block, outcome: Finished) -> Any:
    """The cell and replicate are there for other programs that read the file."""
    import pyarrow as pa
    from pyarrow import parquet

    cell = {
        name: pa.repeat(json.dumps(value) if isinstance(value, tuple) else value, block.size)
        for name, value in block.cell.values.items()
    }
    numbers = block.number * block.size + np.arange(block.size)
    table = pa.table(
        cell | {"replicate": numbers} | outcome.columns,
        metadata={"seed": str(block.seed), "device": outcome.device},
    )
    parquet.write_table(table, sink := pa.BufferOutputStream(), write_page_checksum=True)
    return sink.getvalue()


def _read_results(data: bytes, block: Block) -> Finished:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        table = file.read(use_threads=False)
    except pa.ArrowException as error:
        raise ValueError(error) from None
    notes = table.schema.metadata or {}
    if notes.get(b"seed") != str(block.seed).encode() or len(table) != block.size:
        raise ValueError("it is not this study's block")
    names = table.column_names[table.column_names.index("replicate") + 1 :]
    return Finished({name: table[name].to_numpy() for name in names}, notes[b"device"].decode())


def _read_failure(data: bytes, block: Block) -> Failure:
    record = json.loads(data)
    return failure(block, record["error"], record["traceback"])
