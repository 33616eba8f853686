import json
from dataclasses import asdict
from pathlib import Path

import click

import gpustat
from gpustat._cli import _options
from gpustat.io._write import write_text

RECORD_VERSION = 1


@click.command()
@click.argument("workloads", nargs=-1)
@_options.quick
@click.option(
    "--json", "path", type=click.Path(dir_okay=False, path_type=Path), help="Save a record."
)
@_options.device_and_threads
def bench(workloads: tuple[str, ...], quick: bool, path: Path | None) -> int:
    """Time the shipped WORKLOADS, by default all. The exit status is 1 if an answer is wrong."""
    if path and not path.parent.is_dir():
        raise gpustat.InputError(f"cannot save {path}: there is no folder {path.parent}")
    measurements = []
    for name in workloads or gpustat.bench.WORKLOADS:
        measurements.append(gpustat.bench.measure(name, quick=quick))
        click.echo(measurements[-1])
    if path:
        record = {
            "format": "gpustat-bench",
            "version": RECORD_VERSION,
            "machine": gpustat.bench.machine(),
            "quick": quick,
            "measurements": list(map(asdict, measurements)),
        }
        write_text(json.dumps(record, indent=2), path)
    return int(not all(measurement.is_right for measurement in measurements))
