"""The base of every result."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(ABC):
    """Frozen and picklable. It prints as a heading and a short table.

    Attributes
    ----------
    device : str
        Where the job ran: "cpu" or "cuda:N".
    """

    device: str

    @abstractmethod
    def to_frame(self) -> "pd.DataFrame":
        """Give the result as one table.

        Returns
        -------
        pandas.DataFrame
        """

    @abstractmethod
    def _heading(self) -> str: ...

    def _summary(self) -> "pd.DataFrame":
        return self.to_frame()

    def __repr__(self) -> str:
        table = self._summary().to_string(max_rows=12, float_format="{:.6g}".format)
        return f"{self._heading()} ({self.device})\n{table}"
