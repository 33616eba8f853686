"""The results of a benchmark run. The fields of these classes are the stored format."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpustat.bench import _formatting
from gpustat.bench._ceilings.probes import PROBES
from gpustat.io._files.endings import require_ending
from gpustat.io._files.write import write_text

FORMAT, VERSION = "gpustat-bench", 1
CROWDED = 1.5  # Below this, the crowding may be only the time that threads take to wake.


@dataclass(frozen=True)
class Hardware:
    """A device's model, and the best rate that it reached for each of the ceilings."""

    model: str
    ceilings: dict[str, float]


@dataclass(frozen=True)
class Measurement:
    """One workload on one device. If there is a `problem`, there are no times and no score.

    Attributes:
        amount: The work of one call, in `unit`.
        demand: The essential bytes or operations of one call, by ceiling.
        seconds: The time of a call in each round, from host arrays to host results.
        rates: By ceiling, what the device could do around each round.
        crowding: The wall time of those readings, divided by their threads' CPU time.
        compile_seconds: What the first call took beyond the median.
        transfer_seconds: The part of a call that is spent on copies to and from a GPU.
    """

    name: str
    family: str
    description: str
    device: str
    amount: float
    unit: str
    problem: str = ""
    demand: dict[str, float] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    rates: dict[str, list[float]] = field(default_factory=dict)
    crowding: float = 1
    compile_seconds: float = 0
    transfer_seconds: float = 0

    @property
    def median(self) -> float:
        return np.nan if self.problem else float(np.median(self.seconds))

    @property
    def throughput(self) -> float:
        """Units a second, or NaN."""
        return self.amount / self.median

    @property
    def spread(self) -> float:
        """The interquartile range of the rounds, over their median."""
        return (
            np.nan
            if self.problem
            else np.ptp(np.quantile(self.seconds, [0.25, 0.75])) / self.median
        )

    def __str__(self) -> str:
        heading = f"{self.description:<48}{self.device:<7}"
        if self.problem:
            return heading + self.problem.upper()
        rate = _formatting.rate(self.throughput, self.unit)
        return f"{heading}{_formatting.duration(self.median):>8}  {rate}"


@dataclass(frozen=True, repr=False)
class Record:
    """It prints as a table for each device."""

    created: str
    size: str
    software: dict[str, str]
    devices: dict[str, Hardware]
    measurements: list[Measurement]

    @property
    def is_right(self) -> bool:
        return not any(measurement.problem for measurement in self.measurements)

    def share(self, measurement: Measurement) -> tuple[float, str]:
        """The largest share of a ceiling that the call uses between its transfers, and of which."""
        ceilings, demand = self.devices[measurement.device].ceilings, measurement.demand
        working = measurement.median - measurement.transfer_seconds
        if not (demand and working > 0):
            return np.nan, ""
        return max((demand[name] / ceilings[name] / working, name) for name in demand)

    def to_frame(self) -> pd.DataFrame:
        """A row for each measurement."""
        names = "name", "family", "description", "device", "unit", "throughput", "median", "spread"
        details = "compile_seconds", "transfer_seconds", "problem"
        rows = [
            {name: getattr(measurement, name) for name in (*names, *details)}
            | dict(zip(("share", "ceiling"), self.share(measurement), strict=True))
            for measurement in self.measurements
        ]
        return pd.DataFrame(rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON, whole or not at all, and compressed if the name ends in .gz or the like."""
        require_ending(Path(path), [".json"])
        content: dict[str, Any] = {"format": FORMAT, "version": VERSION, **asdict(self)}
        write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", Path(path))

    def __repr__(self) -> str:
        return "\n\n".join(map(self._table, self.devices))

    def _table(self, device: str) -> str:
        hardware = self.devices[device]
        ceilings = ", ".join(
            f"{name} {_formatting.metric_rate(value, PROBES[name].unit)}"
            for name, value in hardware.ceilings.items()
        )
        header = "Workload", "Time", "Spread", "Throughput", "Of ceiling", "Compile", "Transfer"
        measurements = [m for m in self.measurements if m.device == device]
        rows = [header, *map(self._row, measurements)]
        shown = len(header) - (device == "cpu")
        table = _formatting.columns((row[:shown] for row in rows), "<>><<>>"[:shown])
        if any(measurement.crowding > CROWDED for measurement in measurements):
            table += "\nThe threads had to wait for cores, so these figures understate the machine."
        return f"{device}: {hardware.model}; {self.size} sizes\nCeilings: {ceilings}\n{table}"

    def _row(self, measurement: Measurement) -> tuple[str, ...]:
        if measurement.problem:
            return measurement.name, "", "", measurement.problem.upper(), "", "", ""
        share, ceiling = self.share(measurement)
        return (
            measurement.name,
            _formatting.duration(measurement.median),
            _formatting.percent(measurement.spread),
            _formatting.rate(measurement.throughput, measurement.unit),
            f"{_formatting.percent(share):>4} {ceiling}" if ceiling else "",
            f"{measurement.compile_seconds:.2f} s",
            _formatting.duration(measurement.transfer_seconds),
        )
