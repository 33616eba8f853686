"""The units that are drawn, left out or exchanged: single observations, or whole clusters."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._errors import InputError


@dataclass(frozen=True)
class Units:
    """Units are numbered stratum by stratum. `strata` and `clusters` are codes, by observation."""

    observations: int
    strata: Integers | None = None
    clusters: Integers | None = None

    @property
    def are_plain(self) -> bool:
        """Whether unit i is observation i, and there is only one stratum."""
        return self.strata is None and self.clusters is None

    @cached_property
    def of(self) -> Integers:
        """The unit of each observation."""
        of: Integers = np.arange(self.observations, dtype=np.int32)
        if self.clusters is not None:
            of = _dense(self.clusters)
        if self.strata is None:
            return of
        strata = np.empty(of.max() + 1, np.int32)
        strata[of] = self.strata
        number = np.empty_like(strata)
        number[np.argsort(strata, kind="stable")] = np.arange(len(strata), dtype=np.int32)
        return number[of]

    @cached_property
    def count(self) -> int:
        return self.observations if self.clusters is None else int(self.of.max()) + 1

    @cached_property
    def bounds(self) -> Integers:
        """Stratum h holds the units from bounds[h] to bounds[h + 1]."""
        if self.strata is None:
            return np.array([0, self.count])
        return np.unique(np.cumsum(np.append(0, np.bincount(self.pick(self.strata)))))

    @property
    def spans(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.bounds.tolist())]

    @cached_property
    def sizes(self) -> Integers:
        return np.bincount(self.of, minlength=self.count)

    @cached_property
    def members(self) -> Integers:
        """The indices of the observations, sorted by their unit."""
        return np.argsort(self.of, kind="stable")

    @property
    def order_of_appearance(self) -> Integers:
        """The units in the order of their first observations."""
        return np.argsort(np.unique(self.of, return_index=True)[1])

    def pick(self, values: Integers) -> Integers:
        """For each unit, the value of one of its observations."""
        picked = np.empty(self.count, values.dtype)
        picked[self.of] = values
        return picked

    def member_matrix(self, purpose: str) -> Integers:
        """The observations as a (units, size) matrix. Only units of one size can be exchanged."""
        if self.sizes.min() != self.sizes.max():
            raise InputError(
                f"{purpose} can exchange only clusters of one size, but these hold from "
                f"{self.sizes.min()} to {self.sizes.max()} observations"
            )
        return self.members.reshape(self.count, -1)


@dataclass(frozen=True, kw_only=True)
class SharedUnits(Units):
    """One sample's view of clusters that span samples: `span` is its part of the `joined` units.

    All samples number the clusters alike, so a cluster may be empty in this one.
    """

    joined: Units
    span: slice

    @cached_property
    def of(self) -> Integers:
        return self.joined.of[self.span]

    @cached_property
    def count(self) -> int:
        return self.joined.count

    @cached_property
    def bounds(self) -> Integers:
        return self.joined.bounds

    @property
    def order_of_appearance(self) -> Integers:
        return self.joined.order_of_appearance


def _dense(codes: Integers) -> Integers:
    """Renumber the codes as 0, 1, 2 and so on without gaps, keeping their order."""
    used = np.zeros(codes.max() + 1, bool)
    used[codes] = True
    return (np.cumsum(used, dtype=np.int32) - 1)[codes]
