"""The file manifest.json, which describes the study in a folder."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpustat._core.checks import whole_number
from gpustat._errors import InputError
from gpustat.study._blocks import Block
from gpustat.study._grid import Cell

FORMAT, VERSION = "gpustat study", 1
MAX_REPLICATES = 2**40


@dataclass
class Manifest:
    """A study's design.

    Attributes:
        cells: By key, each cell and its number of replicates.
    """

    trial: str
    seed: int
    block: int
    cells: dict[str, tuple[Cell, int]] = field(default_factory=dict)

    def include(self, cells: list[Cell], replicates: int) -> None:
        for cell in cells:
            if cell.key not in self.cells or self.cells[cell.key][1] < replicates:
                self.cells[cell.key] = cell, replicates

    def blocks(self, cell: Cell, replicates: int) -> list[Block]:
        """A cell's blocks. The last is full too, so more replicates never change earlier ones."""
        return [Block(cell, n, self.block, self.seed) for n in range(-(-replicates // self.block))]

    def all_blocks(self) -> Iterator[Block]:
        return (block for cell in self.cells.values() for block in self.blocks(*cell))

    def to_text(self) -> str:
        cells = [{"values": cell.values, "replicates": n} for cell, n in self.cells.values()]
        record = {"format": FORMAT, "version": VERSION, "trial": self.trial, "seed": self.seed}
        # Version 1 requires a list of digests of the trial, which may be empty.
        record |= {"block": self.block, "cells": cells, "identities": []}
        return json.dumps(record, indent=1) + "\n"

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            record = json.loads(path.read_bytes())
            if record["format"] != FORMAT:
                raise ValueError(f"its format is {record['format']!r}")
            if whole_number(record["version"], "version", 1, 2**31) <= VERSION:
                return cls._of(record)
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path} is damaged, or is not a study's: {problem}") from None
        raise InputError(
            f"{path} has format version {record['version']}, but this release reads up to "
            f"{VERSION}; upgrade gpustat-engine"
        )

    @classmethod
    def _of(cls, record: dict[str, Any]) -> "Manifest":
        if type(record["seed"]) is not int or not record["cells"]:
            raise ValueError("it needs a whole seed, and cells")
        block = whole_number(record["block"], "block", 1, MAX_REPLICATES)
        manifest = cls(str(record["trial"]), record["seed"], block)
        for entry in record["cells"]:
            replicates = whole_number(entry["replicates"], "replicates", 1, MAX_REPLICATES)
            manifest.include([Cell.of(entry["values"])], replicates)
        return manifest
