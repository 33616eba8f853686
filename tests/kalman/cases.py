"""Reference cases and random models, with their plain answers."""

from functools import cached_property

import numpy as np
import pandas as pd

from gpustat import kalman
from tests.oracles import gaussian
from tests.support import case, expected

LEVEL = {"transition": 1, "design": 1, "state_cov": 1469.1, "obs_cov": 15099}
TREND = {
    "transition": [[1, 1], [0, 1]],
    "design": [[1, 0]],
    "state_cov": np.diag([0.1, 1]),
    "obs_cov": 1,
}
NAMES = {
    "T": "transition",
    "Z": "design",
    "Q": "state_cov",
    "H": "obs_cov",
    "c": "state_intercept",
    "d": "obs_intercept",
}


def reference(name, scale=1.0):
    answers = expected(f"kalman/{name}")
    system = {key: np.array(value, float) for key, value in answers["system"].items()}
    system |= {key: system[key][None] for key in answers["time_varying"]}
    system |= {key: system[key] * scale**2 for key in ("Q", "H", "P1")}
    model = kalman.StateSpace(
        **{argument: system[key] for key, argument in NAMES.items()},
        selection=system["R"],
        initial_mean=system["a1"],
        initial_cov=system["P1"],
        diffuse=system["P1inf"].diagonal() > 0,
    )
    y = pd.read_csv(case(f"kalman/{name}") / "data.csv")[answers["y_columns"]].to_numpy()
    return model, scale * y[None], answers


def random_covariance(rng, *shape):
    root = rng.normal(size=(*shape, shape[-1] + 2))
    return root @ root.mT / shape[-1]


class RandomBatch:
    """A model for each series, with arrays for two steps past the data."""

    def __init__(self, states, observed, diffuse, varies, correlated, series=11, steps=14):
        rng = np.random.default_rng(states)
        leading = (series, steps + 2 if varies else 1)
        errors = random_covariance(rng, *leading, observed)
        self.system = {
            "T": rng.normal(size=(*leading, states, states)) * 0.8 / states**0.5,
            "Z": rng.normal(size=(*leading, observed, states)),
            "Q": random_covariance(rng, *leading, states),
            "H": errors if correlated else errors * np.eye(observed),
            "c": rng.normal(size=(*leading, states)),
            "d": rng.normal(size=(*leading, observed)),
        }
        self.varies = varies
        self.mean = rng.normal(size=(series, states))
        self.cov = random_covariance(rng, series, states)
        self.mask = np.arange(states)[::-1] < diffuse
        self.y = rng.normal(size=(series, steps, observed))
        self.y[rng.random(self.y.shape) < 0.2] = np.nan

    @cached_property
    def model(self):
        times = slice(None) if self.varies else 0
        return kalman.StateSpace(
            **{NAMES[key]: value[:, times] for key, value in self.system.items()},
            initial_mean=self.mean,
            initial_cov=self.cov,
            diffuse=self.mask,
        )

    def arrays(self, series, steps):
        selected = {key: value[series, :steps] for key, value in self.system.items()}
        return {
            key: np.broadcast_to(value, (steps, *value.shape[1:]))
            for key, value in selected.items()
        }

    def condition(self, series, y):
        start = self.mean[series], self.cov[series], self.mask
        return gaussian.condition(y, *self.arrays(series, len(y)).values(), *start)
