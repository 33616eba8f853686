"""Times a workload and verifies its answer."""

import math
import statistics
import time
from dataclasses import dataclass

from gpustat._backend.device import use
from gpustat._backend.settings import config, thread_count
from gpustat._core.checks import choice
from gpustat.bench._suites import WORKLOADS

FEWEST_RUNS, MOST_RUNS, ENOUGH_SECONDS = 3, 25, 1.0
_MAGNITUDES = "", "thousand ", "million ", "billion ", "trillion "


@dataclass(frozen=True)
class Measurement:
    """`seconds` is the median of the runs after the first, which compiles and uploads."""

    name: str
    description: str
    device: str
    threads: int
    first_seconds: float
    seconds: float
    amount: float
    unit: str
    is_right: bool

    @property
    def throughput(self) -> float | None:
        """Units a second. A wrong answer gets no score."""
        return self.amount / self.seconds if self.is_right else None

    def __str__(self) -> str:
        score = "WRONG ANSWER"
        if rate := self.throughput:
            power = min(max(int(math.log10(rate / 0.9995) // 3), 0), len(_MAGNITUDES) - 1)
            score = f"{rate / 1000**power:.3g} {_MAGNITUDES[power]}{self.unit}/s"
        return f"{self.description:<48}{self.device:<7}{self.seconds:>8.4f} s  {score}"


def measure(name: str, *, quick: bool = False, device: str | None = None) -> Measurement:
    """Time one of `WORKLOADS` through its public call, from host arrays to host results."""
    name = choice(name, "workload", WORKLOADS)
    with use(device) as place, config(device=place.name, progress=False):
        trial, times = WORKLOADS[name](quick), list[float]()
        while len(times) <= FEWEST_RUNS or (
            len(times) <= MOST_RUNS and sum(times[1:]) < ENOUGH_SECONDS
        ):
            start = time.perf_counter()
            answer = trial.run()
            times.append(time.perf_counter() - start)
        return Measurement(
            name=name,
            description=trial.description,
            device=getattr(answer, "device", place.name),
            threads=thread_count(),
            first_seconds=times[0],
            seconds=statistics.median(times[1:]),
            amount=trial.amount,
            unit=trial.unit,
            is_right=bool(trial.is_right(answer)),
        )
