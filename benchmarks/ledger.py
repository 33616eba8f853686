"""What a workload asks of a GPU, counted in the simulator, and what it costs the host.

    python -m benchmarks.ledger                          a table of every workload
    python -m benchmarks.ledger kalman-2x1               one, with the lines behind each count
    python -m benchmarks.ledger kalman-2x1 --json        the same as one JSON object

docs/architecture.md defines the counts. They are of a second call, when the kernels are compiled
and what stays on the GPU is there.
"""

import json
import statistics
import time
import warnings
from contextlib import contextmanager
from importlib import import_module
from unittest.mock import patch

import click

import gpustat
from benchmarks.interpreter import cpu_milliseconds
from gpustat._backend import cuda, gpu, transfers
from gpustat.bench._suites import WORKLOADS

H100_MEMORY = 80 * 10**9
# What each request costs beside an H100, in milliseconds. A launch is priced between our own
# kernel's 4.6 us and a CuPy operation's 10, and bytes travel at the speed of the staged copies.
PRICES = {
    "launches": 0.0075,
    "waits": 0.012,
    "copies": 0.012,
    "bytes_up": 1e3 / 23e9,
    "bytes_down": 1e3 / 17e9,
}
STAGING, LARGE_COPY = ("send_staged", "receive_staged"), 2**20  # Their time is not host_ms.
REPEAT_SECONDS, MAX_REPEATS = 5, 5


def _simulator():
    """It needs CuPy, without which the tests that import this module must still be collected."""
    return import_module("tests.cusim")


@contextmanager
def simulated_h100():
    """The simulator with that card's memory, so that batches are cut as they are there."""
    cusim = _simulator()
    in_order = cusim.module.Order.FORWARD
    with (
        patch.object(gpu, "cupy", lambda: cusim.xp),
        patch.multiple(cusim.settings, memory=H100_MEMORY, checks=False, order=in_order),
        patch.multiple(
            transfers, **{name: _unless_small(getattr(transfers, name)) for name in STAGING}
        ),
        gpustat.config(device="cuda"),
    ):
        try:
            _forget_kernels()
            yield
        finally:
            _forget_kernels()


def _unless_small(stage):
    untimed = _simulator().ledger.off_the_clock(stage)

    def call(pairs, ready):
        is_large = sum(pair.host.nbytes for pair in pairs) >= LARGE_COPY
        return (untimed if is_large else stage)(pairs, ready)

    return call


def _forget_kernels():
    gpu.probe.cache_clear()
    cuda._load.cache_clear()


def record(job):
    """The ledger of one call, and the milliseconds that it spent outside the simulator."""
    with _simulator().ledger.recording() as ledger:
        start = time.perf_counter()
        answer = job()
        seconds = time.perf_counter() - start - ledger.simulator_seconds
    del answer  # Freeing the result is not part of the call.
    return ledger, 1e3 * seconds


def price(counts):
    """The milliseconds that these requests cost beside an H100."""
    return sum(PRICES[kind] * count for kind, count in counts.items())


def simulate(name, trial):
    """The ledger of a trial's second call, and the host's milliseconds in that and later calls."""
    with simulated_h100():
        answer = trial.run()
        with gpustat.config(device="cpu"):
            if not trial.is_right(answer):
                raise click.ClickException(f"{name} gave a wrong answer in the simulator")
        start, records = time.monotonic(), [record(trial.run)]
        while len(records) < MAX_REPEATS and time.monotonic() < start + REPEAT_SECONDS:
            records.append(record(trial.run))
    return records[0][0], [milliseconds for _, milliseconds in records]


def measure(name, size):
    with gpustat.config(device="cpu"):
        trial = WORKLOADS[name](size)
    ledger, host_times = simulate(name, trial)
    host_ms = statistics.median(host_times)
    cpu_ms, gil_ms = cpu_milliseconds(trial.run)
    counts = ledger.totals()
    times = {
        "host_ms": host_ms,
        "overhead_ms": host_ms + price(counts),
        "cpu_ms": cpu_ms,
        "gil_ms": gil_ms,
        "gil_share": gil_ms / cpu_ms,
    }
    return {
        "workload": name,
        "size": size,
        **counts,
        **{key: round(value, 3) for key, value in times.items()},
        "lines": {kind: dict(ledger.lines[kind].most_common()) for kind in counts},
    }


def print_row(cells):
    click.echo(f"{cells[0]:20}" + "".join(f"{cell:>12}" for cell in cells[1:]))


def print_table(reports, with_lines):
    kinds = _simulator().ledger.COUNTS
    print_row(
        [
            "",
            *kinds[:3],
            "MB up",
            "MB down",
            "host ms",
            "overhead ms",
            "CPU ms",
            "with GIL",
        ]
    )
    for report in reports:
        counts = [f"{report[kind]:,}" for kind in kinds[:3]]
        sizes = [f"{report[kind] / 1e6:,.2f}" for kind in kinds[3:]]
        times = [f"{report[kind]:,.2f}" for kind in ("host_ms", "overhead_ms", "cpu_ms")]
        print_row([report["workload"], *counts, *sizes, *times, f"{report['gil_share']:.1%}"])
        for kind, lines in report["lines"].items() if with_lines else ():
            click.echo(f"\n{kind}")
            for line, amount in lines.items():
                click.echo(f"{amount:>14,}  {line}")


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)), metavar="[WORKLOAD]...")
@click.option("--size", type=click.Choice(["quick", "standard"]), default="quick")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each workload.")
def main(names, size, as_json):
    warnings.simplefilter("ignore", gpustat.ConvergenceWarning)  # Each trial judges its answer.
    with gpustat.config(progress=False):
        reports = (measure(name, size) for name in names or WORKLOADS)
        if not as_json:
            return print_table(reports, with_lines=len(names) == 1)
        for report in reports:
            click.echo(json.dumps(report))


if __name__ == "__main__":
    main()
