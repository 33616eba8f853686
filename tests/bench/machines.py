"""Records from simulated machines, whose true speeds are known."""

import numpy as np

from gpustat.bench import Hardware, Measurement, Record

CEILINGS = {"memory": 3e10, "float64": 5e10, "short": 4e11, "multiply": 2e10}

# The chance of a busy spell at any moment, and the visits that a state lasts, about.
QUIET, FITFUL, MOODY = (0, 1), (0.4, 20), (0.5, 1000)


def busy_spells(rng, count, share, length):
    spell = np.cumsum(rng.random(count) < 1 / length)
    return (rng.random(count + 1) < share)[spell]


def simulate(rng, mood=QUIET, slowdown=1.0, workloads=30, rounds=7, model="A CPU"):
    """A busy spell halves the machine's speed, and each workload feels its own part of that.

    The readings see spells, with errors. They miss the bursts that hit one visit in twenty by up to
    2x, and the luck of a process with its memory, which holds for the whole run.
    """
    visits = rounds * workloads
    busy = busy_spells(rng, visits + 1, *mood)
    load = np.where(busy, 2.0, 1.0)
    felt = np.linspace(0, 1, workloads)
    times = ((load[:-1] + load[1:]) / 2).reshape(rounds, workloads) ** felt
    times *= np.where(rng.random(times.shape) < 0.05, rng.uniform(1, 2, times.shape), 1)
    times *= rng.lognormal(0, 0.02, times.shape) * rng.lognormal(0, 0.015, workloads) * slowdown
    rates = {}
    for (name, best), share in zip(CEILINGS.items(), (0.3, 0.6, 1, 0.8), strict=True):
        readings = best / load**share / (1 + rng.exponential(0.03, visits + 1))
        rates[name] = np.minimum(readings[:-1], readings[1:]).reshape(rounds, workloads)
    measurements = [
        Measurement(
            f"job-{k}",
            f"Family {k % 4}",
            f"Job {k}",
            "cpu",
            amount=1e6,
            unit="steps",
            demand={"float64": 1e10},
            seconds=times[:, k].tolist(),
            rates={name: values[:, k].tolist() for name, values in rates.items()},
        )
        for k in range(workloads)
    ]
    hardware = Hardware(model, {name: values.max() for name, values in rates.items()})
    return Record("2026-01-01", "quick", {"gpustat": "0.1.0"}, {"cpu": hardware}, measurements)
