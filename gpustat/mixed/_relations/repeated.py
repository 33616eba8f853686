"""A relation within each of several environments, which are independent of each other."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU, Device
from gpustat.mixed._design.levels import group_levels, quoted
from gpustat.mixed._relations.relation import Relation


@dataclass(frozen=True, eq=False, kw_only=True)
class Repeated(Relation):
    """K (x) I. Levels and unknowns go id by id, and then environment by environment.

    Attributes:
        source: K as it was given. `once` is its explicit form.
    """

    source: Relation
    once: Relation
    count: int

    @classmethod
    def of(cls, relation: Relation, count: int) -> "Repeated":
        size = 40.0 * count * relation.dense_levels**2
        CPU.require(size, "the relationships in each environment", "use fewer lines")
        once, identity = relation.explicit(CPU), sparse.eye_array(count)

        def repeat(matrix: sparse.csr_array | None) -> sparse.csr_array | None:
            return None if matrix is None else sparse.kron(matrix, identity, "csr")

        order = np.arange(len(once)) if once.order is None else once.order
        return cls(
            np.repeat(once.precisions, count),
            np.repeat(once.variances, count),
            repeat(once.contrasts),
            np.add.outer(order * count, np.arange(count)).astype(order.dtype).ravel(),
            expansion=repeat(once.expansion),
            known_precision=repeat(once.precision),
            source=relation,
            once=once,
            count=count,
        )

    def typical_variance(self, levels: Integers) -> float:
        return self.once.typical_variance(levels // self.count)

    @property
    def dense_levels(self) -> int:
        """Those of one block with as many entries."""
        return int(self.once.dense_levels * self.count**0.5)

    def covariances(self, rows: Integers, columns: Integers, device: Device) -> Floats:
        ids, at = np.unique(columns // self.count, return_inverse=True)
        block = self.once.covariances(rows // self.count, ids, device)[:, at]
        block *= rows[:, None] % self.count == columns % self.count
        return block

    def flops_for(self, rows: int, columns: int) -> float:
        return rows * columns + self.once.flops_for(rows, columns // self.count + 1)


def within_environments(
    columns: tuple[str, ...], frame: pd.DataFrame, codes: Integers, ids: pd.Index, once: Relation
) -> tuple[list[Integers], pd.Index, Relation]:
    """The records' levels, all levels and their relation, for each id in each environment."""
    (of_record,), environments = group_levels(columns, frame)
    count, labels = len(environments), environments if len(columns) > 1 else quoted(environments)
    levels = quoted(ids).repeat(count) + ":" + labels[np.tile(np.arange(count), len(ids))]
    name = f"{ids.name}:{environments.name}"
    return [codes * count + of_record], levels.rename(name), Repeated.of(once, count)
