"""Runs the chains, summarises them as they go, and keeps their checkpoint."""

import numbers
import time
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import threads
from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._backend.device import Device
from gpustat._backend.prediction import Effort
from gpustat._backend.progress import progress
from gpustat._core.checks import whole_number
from gpustat._core.streams import seed_and_key
from gpustat._errors import InputError
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.gibbs.chains import Chains, lanes_for
from gpustat.mixed._inference.gibbs.checkpoint import Checkpoint
from gpustat.mixed._inference.gibbs.target import Target

MAX_CHAINS, MAX_SWEEPS = 64, 2**31
SETTLING = 25  # Sweeps of the burn-in, at most, that keep the starting variances.
MAX_TRACED_FIXED, TRACED_LEVELS = 40, 4
# A sweep's nanoseconds for each entry of the design: once, and again for each chain.
ENTRY_COST, CHAIN_COST = 10, 5.5
LAUNCHES_PER_SWEEP = 12  # What a sweep's kernels in a graph cost, counted as launches.


class Schedule(NamedTuple):
    n_samples: int
    burn_in: int
    thin: int
    chains: int

    @classmethod
    def checked(cls, n_samples: Any, burn_in: Any, thin: Any, chains: Any) -> "Schedule":
        thin = whole_number(thin, "thin", 1, 10**6)
        return cls(
            whole_number(n_samples, "n_samples", 4, MAX_SWEEPS // thin),
            whole_number(burn_in, "burn_in", 0, MAX_SWEEPS - 1),
            thin,
            whole_number(chains, "chains", 1, MAX_CHAINS),
        )

    @property
    def sweeps(self) -> int:
        return self.burn_in + self.n_samples * self.thin

    def draws_by(self, sweep: int) -> int:
        return max(sweep - self.burn_in, 0) // self.thin

    def effort(self, equations: Equations) -> Effort:
        """The cost of all sweeps. A dense relation links each record to each of its levels."""
        dense = sum(term.relation.dense_levels * term.k for term in equations.terms)
        entries = equations.design.nnz + dense * len(equations.records)
        lanes = lanes_for(self.chains)
        return Effort(
            self.sweeps * entries * (ENTRY_COST + CHAIN_COST * lanes),
            problems=len(equations.records) * lanes,
            traffic=60 * entries,
            launches=self.sweeps * (LAUNCHES_PER_SWEEP + dense / 3),  # Dense levels go one by one.
            scaling=0.5,
        )


class Run:
    """A run of the chains. It stores sums of all effects, and the draws of those in `traced`."""

    def __init__(
        self, target: Target, schedule: Schedule, rng: Any, checkpoint: Any, device: Device
    ) -> None:
        self.target, self.schedule, self.device, self.done = target, schedule, device, 0
        self._file = file = None if checkpoint is None else Checkpoint(checkpoint)
        self.seed, key = seed_and_key(file.seed if file and file.stored and rng is None else rng)
        self._identity = self._identify() if file else {}
        if file and file.stored:
            file.require_same(self._identity)

        self.traced = _traced(target)
        values = (
            sum(matrix.size for matrix in target.start.values())
            + len(target.cuts)
            + len(self.traced)
        )
        shape = schedule.n_samples, schedule.chains, values
        target.require_memory(
            lanes_for(schedule.chains), 40.0 * np.prod(shape, dtype=float), device
        )
        settling = min(SETTLING, schedule.burn_in // 2)
        clock = np.array([0, settling, schedule.burn_in, schedule.thin])
        self._chains = Chains(target, key, clock, self.traced, shape, device)
        if file and file.stored:
            self._restore(file)

    def finish(self, seconds: Any) -> None:
        """Take the remaining sweeps, with a checkpoint first, last and every so many `seconds`."""
        if not (isinstance(seconds, numbers.Real) and float(seconds) >= 0):
            raise InputError(f"checkpoint_every must be a number of seconds, not {seconds!r}")
        sweeps, passes = self.schedule.sweeps, self._chains.passes
        saved = time.monotonic() if self.done else self._save()
        with progress("Gibbs sweeps", sweeps - self.done) as advance:
            while self.done < sweeps:
                threads.stop_if_abandoned()
                passes.repeat(count := min(passes.block_length(), sweeps - self.done))
                self.done += count
                if self.done == sweeps or time.monotonic() - saved >= float(seconds):
                    saved = self._save()
                advance(count)

    def trace(self) -> Floats:
        """(draws, chains, values): the precision matrices, cut points and traced effects."""
        return self._chains.trace(self.schedule.draws_by(self.done))

    def moments(self) -> tuple[Floats, Floats]:
        """The mean and variance of each effect that `Layout.report` lists."""
        count = self.schedule.n_samples * self.schedule.chains
        sums = self._chains.moments()
        means = sums[:, 0] / count
        variances = (sums[:, 1] - sums[:, 0] * means) / (count - 1)
        return to_host(means), to_host(self.device.xp.maximum(variances, 0))

    def _identify(self) -> dict[str, Any]:
        _, burn_in, thin, chains = self.schedule
        equations = self.target.equations
        return {
            "list of traits and terms": [*equations.records.traits, *self.target.start],
            "number of records": len(equations.records),
            "number of unknowns": equations.size,
            **self.target.fingerprint(),
            "seed": str(self.seed),
            "burn_in": burn_in,
            "thin": thin,
            "number of chains": chains,
        }

    def _save(self) -> float:
        if self._file:
            sums = {
                "sweeps": self.done,
                "trace": self.trace(),
                "moments": to_host(self._chains.moments()),
            }
            self._file.write(self._identity, self._chains.state() | sums)
        return time.monotonic()

    def _restore(self, file: Checkpoint) -> None:
        stored, file.stored = file.stored, {}
        self.done = int(stored["sweeps"])
        if self.done > self.schedule.sweeps:
            needed = -(-(self.done - self.schedule.burn_in) // self.schedule.thin)
            raise InputError(f"{file.path} is further on; ask for n_samples={needed} or more")
        if self.done:  # The first sweep gives the chains their starts.
            self._chains.restore(stored)


def _traced(target: Target) -> Integers:
    """The fixed effects, or some of many, and evenly spaced levels of each term."""

    def spaced(count: int, max_count: int) -> Integers:
        return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.int64)

    start = sum(len(effects.labels) for effects in target.equations.fixed)
    numbers = [spaced(start, MAX_TRACED_FIXED if start <= MAX_TRACED_FIXED else TRACED_LEVELS)]
    for term in target.equations.terms:
        levels = spaced(len(term.levels), TRACED_LEVELS)
        numbers.append(start + (levels[:, None] * term.k + np.arange(term.k)).ravel())
        start += len(term.levels) * term.k
    return np.concatenate(numbers)
