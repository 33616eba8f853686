"""The scans of many responses of one model, each at its own variances."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from gpustat._backend import batch
from gpustat._backend.arrays import Floats
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._errors import InputError, warn
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.association import Carriers, MarkerTests, chromosomes, spectral
from gpustat.mixed._inference.association.scores import Scores
from gpustat.mixed._kernels.many.tables import ROUNDING
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._results.fit import Fit
from gpustat.mixed._results.fits import fit_many
from gpustat.mixed._results.scan import Scan
from gpustat.mixed._results.scans import Scans, scans_of


def scan_responses(
    equations: Equations,
    y: Floats,
    names: pd.Index | None,
    fit_one: Callable[[Floats], Fit],
    genotypes: Genotypes | None,
    term: str | None,
    loco: bool | None,
) -> Scans:
    """y is (count, records, 1). `fit_one` takes one of them, with NaN where it has no record."""
    if equations.trait_count > 1:
        raise InputError("scan_many takes a model of one trait; fit.scan() tests several jointly")
    y, names = y[:, :, 0], pd.RangeIndex(len(y)) if names is None else names
    if not len(y) or not names.is_unique:
        raise InputError("there must be at least one response, and no two may share a name")
    carriers = Carriers.of(equations, equations.related_term(term), genotypes)
    parts, tested = chromosomes.split(equations, carriers.genotypes, loco), carriers.genotypes
    CPU.require(64 * tested.shape[1] * len(y), "these scans", "pass fewer responses at a time")
    effects, errors = np.full((2, tested.shape[1], len(y)), np.nan)
    is_usable = _can_be_scanned(equations, y - equations.records.offsets.T, names)
    is_shared = is_usable & ~np.isnan(y).any(axis=1) & spectral.serves(equations)
    alone, methods = np.flatnonzero(is_usable & ~is_shared), {"exact"}

    def scan_alone(chunk: Chunk) -> None:
        fit = fit_one(y[column := alone[chunk.start]])
        scan = fit.scan(genotypes, term, loco=loco, n_resamples=0, rng=0)
        assert isinstance(scan, Scan)
        effects[:, column], errors[:, column] = scan.markers["effect"], scan.markers["se"]
        methods.add(scan.method)

    with use(None, effort=tested._effort(len(tested) + 2 * len(y))) as device, blas_threads():
        if is_shared.any():
            test = partial(_together, equations, carriers, y[is_shared], device)
            effects[:, is_shared], errors[:, is_shared], *_ = chromosomes.in_turn(parts, test)
        batch.run(
            scan_alone, len(alone), CPU, cost=1e9, label="traits", max_size=1, schedule="in order"
        )
    scores, is_loco = Scores(effects, errors, np.empty((len(y), 0))), chromosomes.is_loco(parts)
    tests = MarkerTests(scores, max(methods), is_loco, device.name)
    return scans_of(tests, tested.markers, names, seed=0)


def _can_be_scanned(equations: Equations, y: Floats, names: pd.Index) -> np.ndarray:
    if (is_infinite := np.isinf(y).any(axis=1)).any():
        raise InputError(f"the response {names[is_infinite].tolist()[0]!r} has an infinite value")
    is_seen = ~np.isnan(y)
    means = np.nansum(y, axis=1, keepdims=True) / is_seen.sum(axis=1, keepdims=True).clip(1)
    filled = np.where(is_seen, y, means)
    squares = (equations.response(list(filled)).residuals ** 2).sum(axis=0)
    is_usable = squares > ROUNDING * (filled**2).sum(axis=1)
    is_usable &= is_seen.sum(axis=1) > equations.ranks[0] + 2
    if not is_usable.all():
        warn(
            f"{(~is_usable).sum():,} response(s), such as {names[~is_usable].tolist()[0]!r}, are "
            "constant or have too few values, so their tests are NaN"
        )
    return is_usable


def _together(
    whole: Equations, carriers: Carriers, y: Floats, device: Device, part: chromosomes.Part
) -> Scores:
    equations = part.equations(whole) if part.left_out else whole
    fits = fit_many("", equations, y[:, :, None], "REML", None, None)
    genetic, residual = (fits.variances[c.name][:, 0, 0] for c in equations.components)
    tests = spectral.Spectral(equations, carriers, device)
    return tests.test(y - equations.records.offsets.T, genetic, residual, part.markers)
