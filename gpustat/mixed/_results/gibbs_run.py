"""From a finished run to a posterior in the user's units."""

from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.gibbs.run import Run
from gpustat.mixed._inference.gibbs.target import Target
from gpustat.mixed._results.posterior import Posterior
from gpustat.mixed._results.summaries import Matrices


def posterior_of(run: Run, formula: str, model: Equations) -> Posterior:
    """The posterior of a finished run. `model` is the user's, whose relations may be implicit."""
    target, equations = run.target, run.target.equations
    ends = np.cumsum([*(component.k**2 for component in equations.components), len(target.cuts)])
    *precisions, cuts, traced = np.split(run.trace().swapaxes(0, 1), ends, axis=2)
    draws, variances = _variances(target, precisions)

    (means, effect_variances), (origins, scales) = run.moments(), _origins_and_scales(target)
    means *= scales
    means[: len(origins)] += origins
    traced = traced * scales[run.traced]
    is_fixed = run.traced < len(origins)
    traced[..., is_fixed] += origins[run.traced[is_fixed]]
    effect_variances *= np.square(scales, out=scales)
    index = equations.fixed_index()
    is_aliased = np.concatenate([effects.is_aliased for effects in equations.fixed])
    start = len(index)
    errors = np.where(is_aliased, np.nan, np.sqrt(effect_variances[:start]))
    names = [f"fixed[{':'.join(np.atleast_1d(index[i]))}]" for i in run.traced[is_fixed]]
    random, pev = dict[str, pd.DataFrame](), dict[str, pd.DataFrame]()
    for term in equations.terms:
        span = slice(start, start := start + len(term.levels) * term.k)
        for frames, values in ((random, means), (pev, effect_variances)):
            frames[term.name] = pd.DataFrame(
                values[span].reshape(-1, term.k), term.levels, term.effects, copy=False
            )
        for number in run.traced[(span.start <= run.traced) & (run.traced < span.stop)]:
            level, effect = divmod(number - span.start, term.k)
            label = f":{term.effects[effect]}" * (term.k > 1)
            names.append(f"{term.name}{label} of {term.levels[level]}")

    thresholds, cut_draws = None, {}
    if categories := target.categories:
        cuts = cuts - target.first_free_cut * categories.start[0]
        thresholds = categories.labelled(cuts.mean(axis=(0, 1)))
        cut_draws = {
            f"threshold[{label}]": cuts[..., j] for j, label in enumerate(thresholds.index)
        }
    posterior = Posterior(
        formula=formula,
        method="Gibbs",
        records=len(equations.records),
        variances=variances,
        random=random,
        fixed=pd.DataFrame({"estimate": means[: len(index)], "se": errors}, index),
        thresholds=thresholds,
        categories=categories.labels if categories else (),
        priors=target.stated,
        aliased=tuple(equations.aliased),
        iterations=run.done,
        seed=run.seed,
        device=run.device.name,
        _model=model,
        _pev=pev,
        _draws=draws,
        _cuts=cut_draws,
        _effects={name: traced[..., j] for j, name in enumerate(names)},
    )
    posterior._warn_if_unconverged()
    return posterior


def _variances(
    target: Target, precisions: list[Floats]
) -> tuple[Matrices, dict[str, pd.DataFrame]]:
    """Each component's draws, and their mean."""
    draws, variances = {}, {}
    for component, flat in zip(target.equations.components, precisions, strict=True):
        shape = *flat.shape[:2], component.k, component.k
        if (mean := target.held.get(component.name)) is None:
            scaled: Any = np.linalg.inv(flat.reshape(shape))
            matrices = target.units.to_user_units(component, scaled)
            draws[component.name], mean = matrices, matrices.mean(axis=(0, 1))
        else:
            draws[component.name] = np.broadcast_to(mean, shape)
        variances[component.name] = pd.DataFrame(mean, component.effects, component.effects)
    return draws, variances


def _origins_and_scales(target: Target) -> tuple[Floats, Floats]:
    """The fixed effects' origins, and the scales that put all effects in the user's units.

    A variance that is held at 0 leaves its effects at exactly 0.
    """
    equations, units, origins, scales = target.equations, target.units.scales, [], []
    for effects, unknowns, unit in zip(
        equations.fixed, equations.fixed_unknowns, units, strict=True
    ):
        origins.append(effects.uncentring @ target.response.least_squares[unknowns, 0])
        scales.append(np.full(len(unknowns), unit))
    for term in equations.terms:
        varies = target.held.get(term.name, np.eye(term.k)).diagonal() > 0
        effect_scales = units[term.traits] * (varies | bool(len(term.relation.groups)))
        scales.append(np.tile(effect_scales, len(term.levels)))
    return np.concatenate(origins), np.concatenate(scales)
