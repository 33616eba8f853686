"""Adaptive Gauss-Hermite quadrature (Liu and Pierce 1994), for one term of single effects.

Each level's nodes are centred on its mode and scaled by the curvature there. The gradient follows
both as they move.
"""

from typing import Any

import numpy as np
from scipy import special

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.glmm.laplace import Laplace, State

MAX_NODES = 100


def likelihood_by(nodes: int, equations: Equations, *others: Any) -> Laplace:
    """The `others` are the further arguments of `Laplace`, which is the quadrature of one node."""
    return Quadrature(nodes, equations, *others) if nodes > 1 else Laplace(equations, *others)


class Quadrature(Laplace):
    def __init__(self, nodes: int, equations: Equations, *others: Any) -> None:
        terms = equations.terms
        if len(terms) != 1 or terms[0].k > 1 or terms[0].spec.relation:
            raise InputError(
                "more than one node needs exactly one random term, with one effect for each of "
                "its independent levels, such as (1 | herd); use nodes=1"
            )
        CPU.require(128.0 * nodes * len(equations.records), "these nodes", "use fewer")
        super().__init__(equations, *others)
        self._term, self._levels = terms[0], terms[0].design.T.tocsr()
        self._covariate = terms[0].design.sum(axis=1)
        self._members = (terms[0].design != 0).astype(float)  # Gives each record its level's value.
        self._sums = self._members.T.tocsr()
        self._nodes, weights = special.roots_hermitenorm(nodes)
        self._log_weights = np.log(weights / weights.sum()) + self._nodes**2 / 2

    def _integrated(self, state: State, random: Floats, with_score: bool) -> State:
        variance = state.solver.variances.matrices[self._term.name].item()
        if variance <= 0:  # Nothing is left to integrate.
            return super()._integrated(state, random, with_score)
        z, members, sums, family = self._covariate, self._members, self._sums, state.family
        at_mode, _, weights, slopes = family.derivatives(state.eta)
        modes = self._levels @ random / (sums @ z**2).clip(1e-300)
        spreads = 1 / (sums @ (weights * z**2) + 1 / variance)
        steps = np.outer(np.sqrt(spreads), self._nodes)
        effects, nodes = modes[:, None] + steps, state.eta + (self._term.design @ steps).T
        logliks, scores, _, _ = family.derivatives(nodes)
        logs = sums @ (logliks - at_mode).T - effects**2 / variance / 2 + self._log_weights
        peaks = logs.max(axis=1)
        shares = np.exp(logs - peaks[:, None])
        totals = shares.sum(axis=1)
        shares /= totals[:, None]
        integrals = peaks + np.log(totals) + np.log(spreads / variance) / 2
        state = state._replace(loglik=state.loglik + at_mode.sum() + integrals.sum())
        if not with_score:
            return state

        # The derivatives of each level's integral by its nodes' centre, and by their log scale.
        gradients = shares * (self._levels @ scores.T - effects / variance)
        by_centre, by_scale = gradients.sum(axis=1), 1 + (gradients * steps).sum(axis=1)
        leverages = z**2 * (members @ (by_scale * spreads))
        pull = -leverages * slopes / 2
        carried = spreads * (by_centre + self._levels @ pull)
        shifts, of_records = self._term.design @ carried, (members @ shares).T
        of_records[0] += z == 0  # A record without the effect has one linear predictor.
        by_eta = (of_records * scores).sum(axis=0) + pull - weights * shifts
        squares = (shares * effects**2).sum(axis=1) + by_scale * spreads + 2 * carried * modes
        by_variance = (squares - variance).sum() / variance**2 / 2
        parts = [
            self._design.T @ by_eta,
            *(by_variance * each.ravel() for each in self._parameters.directions.values()),
            self._theta_score(state, nodes, of_records, leverages, shifts),
        ]
        related = self._related(state.solver.projected)
        return state._replace(related=related, score=np.concatenate(parts))
