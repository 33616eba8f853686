"""Records simulated from a model."""

from dataclasses import dataclass

import pandas as pd

from gpustat._core.result import Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Simulation(Result):
    """New values `y` of the traits for the model's records, and the true `random` effects."""

    y: pd.DataFrame
    random: dict[str, pd.DataFrame]
    seed: int

    def to_frame(self) -> pd.DataFrame:
        return self.y

    def _heading(self) -> str:
        return f"Simulated records, seed {self.seed}"
