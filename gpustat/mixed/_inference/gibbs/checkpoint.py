"""A run's state on disk: NumPy's .npz of plain arrays, which is replaced whole or not at all."""

import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gpustat._core.files import durably
from gpustat._errors import InputError

FORMAT, VERSION = "gpustat Gibbs checkpoint", 1
_RUN = "run: "  # The prefix of the arrays that identify a run.


class Checkpoint:
    """`stored` holds the file's arrays, and is empty if there is no file yet."""

    def __init__(self, path: Any) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be a file's path, not {path!r}")
        self.path = Path(path)
        self.stored = self._read() if self.path.exists() else {}

    def require_same(self, identity: dict[str, Any]) -> None:
        for name, value in identity.items():
            stored, value = self.stored[_RUN + name], np.asarray(value)
            is_same = stored.shape == value.shape and (
                np.allclose(stored, value, rtol=1e-9, atol=1e-7)
                if value.dtype.kind == "f"
                else (stored == value).all()
            )
            if not is_same:
                was = f" ({stored})" if stored.ndim == 0 else ""
                raise InputError(
                    f"{self.path} is from a run that differed in its {name}{was}; repeat "
                    "that run's arguments, or name another checkpoint"
                )

    @property
    def seed(self) -> int:
        return int(self.stored[_RUN + "seed"].item())

    def write(self, identity: dict[str, Any], arrays: dict[str, Any]) -> None:
        arrays = arrays | {_RUN + name: value for name, value in identity.items()}
        try:
            with durably(self.path, Path(f"{self.path}.draft")) as file:
                np.savez(file, format=FORMAT, version=VERSION, arrays=len(arrays) + 3, **arrays)
        except OSError as error:
            raise InputError(f"cannot write the checkpoint {self.path}: {error.strerror}") from None

    def _read(self) -> dict[str, Any]:
        try:
            with zipfile.ZipFile(self.path) as archive, np.load(self.path) as arrays:
                stored = {} if archive.testzip() else dict(arrays)
            is_ours = str(stored["format"]) == FORMAT and stored["arrays"] == len(stored)
        except Exception:  # zipfile, its decompressors and NumPy each raise their own kinds.
            is_ours = False
        if not is_ours:
            raise InputError(
                f"{self.path} is damaged or is not a checkpoint; remove it, or name another file"
            )
        if stored["version"] > VERSION:
            raise InputError(
                f"{self.path} has format {stored['version']}; it needs a later gpustat"
            )
        return stored
