"""What the ways to test markers have in common."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import Device
from gpustat.mixed._relations.centred import Markers

CONFOUNDED = 1e-6  # A marker is untestable if its score has less than this of the usual variance.
MULTIPLY_ADD_COST = 0.04  # Nanoseconds, in a product of dense matrices.


class Scores(NamedTuple):
    """The tests of some markers.

    Attributes:
        effects, errors: (markers, traits), with NaN where a marker cannot be tested.
        maxima: (traits, simulated data sets), each the largest chi-square. Several traits of one
            model have a further row, for the joint test.
        joint: Each marker's chi-square for all traits together, where they share a model.
    """

    effects: Floats
    errors: Floats
    maxima: Floats
    joint: Floats | None = None

    def scaled(self, scales: Floats) -> "Scores":
        """In the user's units, from the solvers'."""
        return self._replace(effects=self.effects * scales, errors=self.errors * scales)

    @staticmethod
    def joined(parts: list["Scores"], positions: list[Integers]) -> "Scores":
        """The scores of all markers, from those of the markers at each of these positions."""
        order = np.argsort(np.concatenate(positions), kind="stable")
        effects, errors, maxima, joint = zip(*parts, strict=True)
        return Scores(
            np.concatenate(effects)[order],
            np.concatenate(errors)[order],
            np.max(maxima, axis=0),
            None if joint[0] is None else np.concatenate(joint)[order],
        )


def by_blocks(
    work: Callable[[slice], None], markers: Markers, columns: int, device: Device
) -> None:
    """Call `work` on runs of markers, which it multiplies by about this many columns."""
    batch.run(
        lambda chunk: work(chunk.rows),
        markers.markers,
        device,
        cost=MULTIPLY_ADD_COST * markers.animals * max(columns, 100),
        label="scan",
        scratch=8 * (4 * markers.animals + 2 * columns),
        grain=int(np.clip(2**22 // max(markers.animals, columns), 8, 512)),
        max_size=None if device.is_gpu else 2048,
        schedule="in order",
    )
