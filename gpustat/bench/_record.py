"""A record: the one stored form of benchmark results."""

import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from gpustat._core.types import FilePath
from gpustat.bench import _formatting
from gpustat.bench._ceilings.probes import PROBES
from gpustat.bench._entries import Hardware, Measurement, Outcome, Prediction
from gpustat.io._files.endings import require_ending
from gpustat.io._files.write import write_text

FORMAT, VERSION = "gpustat-bench", 2
# A record that has none of these is saved as version 1, which every release can open.
ADDED_IN_VERSION_2 = "title", "commit", "outcomes", "predictions"
CROWDED = 1.5  # Below this, the crowding may be only the time that threads take to wake.


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


@dataclass(frozen=True, repr=False)
class Record:
    """The results of one run of benchmarks on one machine.

    `run` makes a record, and so do `make bench` and `make gpu-report` in a clone. It prints as
    tables, and holds no host name, user name or path.

    Attributes
    ----------
    created : str
        The date and time in UTC.
    size : str
        The size of the workloads: "quick", "standard" or "large".
    software : dict of str to str
        The versions of gpustat, Python, the libraries, BLAS and CUDA, and the vector width.
    devices : dict of str to Hardware
        The devices that were used, by name.
    measurements : list of Measurement
        The times of each workload on each device.
    title, commit : str
        What was run, and at which commit of a clone. `run` leaves these and the next two empty.
    outcomes : list of Outcome
        The benchmarks against other programs, or the stages of a GPU report.
    predictions : dict of str to Prediction
        In a GPU report, what the simulator predicted for each workload.

    Examples
    --------
    >>> from gpustat import bench
    >>> record = bench.run("bootstrap-mean", size="quick", rounds=1, device="cpu")
    >>> record.is_right, record.measurements[0].name
    (True, 'bootstrap-mean')
    """

    created: str
    size: str
    software: dict[str, str]
    devices: dict[str, Hardware]
    measurements: list[Measurement]
    title: str = ""
    commit: str = ""
    outcomes: list[Outcome] = field(default_factory=list)
    predictions: dict[str, Prediction] = field(default_factory=dict)

    @property
    def is_right(self) -> bool:
        """Whether every answer was right and nothing failed."""
        has_failed = any(outcome.status == "failed" for outcome in self.outcomes)
        return not has_failed and not any(row.problem for row in self.measurements)

    def share(self, measurement: Measurement) -> tuple[float, str]:
        """Find how close a workload comes to the limit of its device.

        Parameters
        ----------
        measurement : Measurement
            One of this record's measurements.

        Returns
        -------
        share : float
            The time that the essential work would take at a ceiling, divided by the time that the
            call took apart from its transfers. It is NaN if the workload has no score.
        ceiling : str
            The ceiling for which that share is largest.

        Examples
        --------
        >>> from gpustat import bench
        >>> cpu = bench.Hardware("A CPU", {"memory": 10e9})
        >>> job = bench.Measurement("job", "", "", "cpu", 1, "calls", "", {"memory": 4e9}, [2])
        >>> bench.Record("today", "quick", {}, {"cpu": cpu}, [job]).share(job)
        (0.2, 'memory')
        """
        ceilings, demand = self.devices[measurement.device].ceilings, measurement.demand
        working = measurement.median - measurement.transfer_seconds
        if not (demand and working > 0):
            return np.nan, ""
        return max((demand[name] / ceilings[name] / working, name) for name in demand)

    def to_frame(self) -> pd.DataFrame:
        """Make a table of the measurements.

        Returns
        -------
        pandas.DataFrame
            A row for each workload on each device, with its throughput, its times in seconds, and
            its `share` of a ceiling.

        Examples
        --------
        >>> from gpustat import bench
        >>> record = bench.run("bootstrap-mean", size="quick", rounds=1, device="cpu")
        >>> record.to_frame()[["name", "device"]]
                     name device
        0  bootstrap-mean    cpu
        """
        names = "name", "family", "description", "device", "unit", "throughput", "median", "spread"
        details = "compile_seconds", "transfer_seconds", "problem"
        rows = [
            {name: getattr(measurement, name) for name in (*names, *details)}
            | dict(zip(("share", "ceiling"), self.share(measurement), strict=True))
            for measurement in self.measurements
        ]
        return pd.DataFrame(rows)

    def save(self, path: FilePath) -> None:
        """Write the record as JSON, which `load` opens in this and every later release.

        Parameters
        ----------
        path : str or path-like
            The file, which is written whole or not at all. It is compressed if its name ends in
            .gz, .bz2, .xz or .zst.

        Examples
        --------
        >>> from gpustat import bench
        >>> record = bench.run("bootstrap-mean", size="quick", rounds=1, device="cpu")
        >>> record.save("today.json.gz")
        """
        require_ending(Path(path), [".json"])
        fields = {k: v for k, v in asdict(self).items() if v or k not in ADDED_IN_VERSION_2}
        version = 1 if fields.keys().isdisjoint(ADDED_IN_VERSION_2) else VERSION
        content = {"format": FORMAT, "version": version, **fields}
        write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", Path(path))

    def __repr__(self) -> str:
        parts = (
            self.title + f" (commit {self.commit})" * bool(self.commit),
            *map(self._table, self.devices),
            self._prediction_table() if self.predictions else "",
            "\n".join(map(str, self.outcomes)),
        )
        return "\n\n".join(part.strip() for part in parts if part)

    def _prediction_table(self) -> str:
        rows: list[tuple[str, ...]] = [
            ("Workload", "Launches", "Waits", "Copies", "Predicted overhead", "Time")
        ]
        for name, row in self.predictions.items():
            counts = (f"{count:,.0f}" for count in (row.launches, row.waits, row.copies))
            times = (_formatting.duration(t) * bool(t) for t in (row.overhead_seconds, row.seconds))
            rows.append((name, *counts, *times))
        return f"The ledger's predictions; quick sizes\n{_formatting.columns(rows, '<>>>>>')}"

    def _table(self, device: str) -> str:
        hardware = self.devices[device]
        if not hardware.ceilings:
            return f"{device}: {hardware.model}"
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
