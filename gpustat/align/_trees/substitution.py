"""Reversible models of substitution, and the spectra of their rate matrices."""

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._core.checks import choice, finite_array, whole_number
from gpustat._errors import InputError
from gpustat.align._kernels.trees.plan import Spectra

BASES, AMINO_ACIDS = "ACGT", "ARNDCQEGHILKMFPSTWYV"
PAIRS = "AC", "AG", "AT", "CG", "CT", "GT"
NAMES = "JC", "HKY", "GTR", "LG", "WAG"
MAX_CATEGORIES = 32
MIN_FREQUENCY, _MIN_RATE = 1e-6, 1e-30
_SYNONYMS = {"JC69": "JC", "HKY85": "HKY"}


@dataclass(frozen=True, repr=False, init=False)
class Substitution:
    """A reversible model of how letters change along a branch.

    Rates are scaled so that a branch of length 1 has one expected substitution per site.
    `fit_tree` takes `gamma`, `kappa` and `rates` as its starting values.

    Parameters
    ----------
    name : str
        "JC", "HKY" or "GTR" for DNA and RNA, and "LG" or "WAG" for proteins. As in IQ-TREE, a
        suffix "+G" or "+G4" asks for gamma rates, and "+F" for empirical frequencies.
    gamma : float, optional
        The shape of the gamma distribution of rates among sites. By default they have one rate.
    kappa : float, optional
        For HKY, the rate of a transition over that of a transversion. The default is 2.
    rates : sequence or mapping of float, optional
        For GTR, the exchangeabilities AC, AG, AT, CG, CT and GT. A sequence may leave out the last,
        which is then 1, and a symmetric matrix will do too. By default they are equal.
    frequencies : sequence or mapping of float, "empirical" or "equal", optional
        The frequencies of ACGT or of ARNDCQEGHILKMFPSTWYV. Empirical ones are counted in the
        alignment, and are the default for HKY and GTR. LG and WAG have their published ones.
    categories : int
        The number of equally likely rate categories, each with the mean rate of its part of the
        gamma distribution.

    References
    ----------
    Yang, Z. (1994). Maximum likelihood phylogenetic estimation from DNA sequences with variable
    rates over sites: approximate methods. Journal of Molecular Evolution 39, 306-314.

    Whelan, S. and Goldman, N. (2001). A general empirical model of protein evolution derived from
    multiple protein families using a maximum-likelihood approach. Molecular Biology and Evolution
    18, 691-699.

    Le, S. Q. and Gascuel, O. (2008). An improved general amino acid replacement matrix. Molecular
    Biology and Evolution 25, 1307-1320.

    Examples
    --------
    >>> from gpustat import align
    >>> align.Substitution("HKY", kappa=4, gamma=0.5)
    Substitution('HKY', gamma=0.5, kappa=4, frequencies='empirical')
    >>> align.Substitution("LG+G4").category_rates.round(3).tolist()
    [0.137, 0.477, 1.0, 2.386]
    """

    name: str
    _: KW_ONLY
    gamma: float | None
    kappa: float | None
    rates: tuple[float, ...] | None
    frequencies: tuple[float, ...] | str | None
    categories: int

    def __init__(
        self,
        name: str,
        *,
        gamma: float | None = None,
        kappa: float | None = None,
        rates: Sequence[float] | Mapping[str, float] | Floats | None = None,
        frequencies: Sequence[float] | Mapping[str, float] | Floats | str | None = None,
        categories: int = 4,
    ) -> None:
        base, *suffixes = str(name).upper().replace(" ", "").split("+")
        name = choice(_SYNONYMS.get(base, base), "the model's name", NAMES)
        for suffix in suffixes:
            if not re.fullmatch(r"F|G\d*", suffix):
                raise InputError(f"a model's name may end in +G, +G4 or +F, but not in +{suffix}")
            if suffix == "F":
                frequencies = "empirical" if frequencies is None else frequencies
            else:
                gamma, categories = 1 if gamma is None else gamma, int(suffix[1:] or categories)
        for option, value, owner in ("kappa", kappa, "HKY"), ("rates", rates, "GTR"):
            if value is not None and name != owner:
                raise InputError(f"{option} is for the model {owner}, not {name}")
        vars(self).update(
            name=name,
            gamma=None if gamma is None or gamma is False else _positive(gamma, "gamma"),
            kappa=_positive(2 if kappa is None else kappa, "kappa") if name == "HKY" else None,
            rates=_rates(rates) if name == "GTR" else None,
            frequencies=_frequencies(frequencies, name),
            categories=whole_number(categories, "categories", 1, MAX_CATEGORIES),
        )

    @property
    def states(self) -> str:
        """The letters, in the order of `frequencies`."""
        return _states(self.name)

    @property
    def category_rates(self) -> Floats:
        """The rate of each category of sites, whose mean is 1."""
        if self.gamma is None:
            return np.ones(1)
        from scipy.special import gammainc, gammaincinv

        cuts = gammaincinv(self.gamma, np.arange(self.categories + 1) / self.categories)
        return np.maximum(self.categories * np.diff(gammainc(self.gamma + 1, cuts)), _MIN_RATE)

    def __str__(self) -> str:
        has_own = self.states == AMINO_ACIDS and self.frequencies is not None
        return self.name + "+F" * has_own + f"+G{self.categories}" * (self.gamma is not None)

    def __repr__(self) -> str:
        def short(value: Any) -> str:
            if isinstance(value, tuple):
                return f"({', '.join(map(short, value))})"
            return repr(value) if isinstance(value, str) else f"{value:.5g}"

        shown = vars(self) | {
            "name": None,
            "categories": None if self.categories == 4 else self.categories,
        }
        options = (f", {key}={short(value)}" for key, value in shown.items() if value is not None)
        return f"Substitution({self.name!r}{''.join(options)})"

    def _exchangeabilities(self) -> Floats:
        """Those below the diagonal, by row."""
        if self.states == AMINO_ACIDS:
            return _published(self.name)[: -len(AMINO_ACIDS)]
        rates = self.rates or (1, self.kappa or 1, 1, 1, self.kappa or 1, 1)
        return np.array(rates, float)[[0, 1, 3, 2, 4, 5]]

    def _stationary(self) -> Floats:
        """Empirical frequencies must have been counted."""
        if self.frequencies is not None:
            return np.array(self.frequencies)
        return _published(self.name)[-len(AMINO_ACIDS) :] if self.name != "JC" else np.ones(4)


def as_model(model: Substitution | str) -> Substitution:
    if not isinstance(model, Substitution | str):
        raise InputError(f"model must be a Substitution or a name like 'GTR+G', not {model!r:.80}")
    return Substitution(model) if isinstance(model, str) else model


def spectra_of(models: Sequence[Substitution]) -> Spectra:
    """The eigenvectors come from D^(1/2) Q D^(-1/2), which the frequencies D make symmetric."""
    frequencies = np.array([model._stationary() for model in models])
    frequencies /= frequencies.sum(axis=1, keepdims=True)
    states = np.arange(frequencies.shape[1])
    exchange = np.zeros((len(models), len(states), len(states)))
    exchange[:, states[:, None] > states] = [model._exchangeabilities() for model in models]
    exchange += exchange.mT
    leaving, roots = (exchange * frequencies[:, None]).sum(axis=2), np.sqrt(frequencies)[:, :, None]
    symmetric = exchange * roots * roots.mT
    symmetric[:, states, states] = -leaving
    eigenvalues, vectors = np.linalg.eigh(symmetric)
    eigenvalues /= (leaving * frequencies).sum(axis=1, keepdims=True)
    eigenvalues[:, -1] = 0
    each = [model.category_rates for model in models]
    categories = math.lcm(*map(len, each))
    rates = np.array([rates.repeat(categories // len(rates)) for rates in each])
    parts = (
        rates[:, :, None] * eigenvalues[:, None],
        vectors / roots,
        (vectors * roots).mT,
        frequencies,
    )
    return Spectra(*map(np.ascontiguousarray, parts))


def _states(name: str) -> str:
    return AMINO_ACIDS if name in ("LG", "WAG") else BASES


@cache
def _published(name: str) -> Floats:
    lines = Path(__file__).with_name(f"{name}.txt").read_text().splitlines()
    return np.array([word for line in lines if line[0] != "#" for word in line.split()], float)


def _positive(value: Any, name: str) -> float:
    if isinstance(value, numbers.Real) and 0 < float(value) < math.inf:
        return float(value)
    raise InputError(f"{name} must be a positive number, not {value!r}")


def _in_order(values: Any, name: str, keys: Sequence[str]) -> Floats:
    if hasattr(values, "items") and all(isinstance(key, str) for key, _ in values.items()):
        spelt = {"".join(sorted(k.upper().replace("U", "T"))): v for k, v in values.items()}
        values = [spelt[key] for key in keys] if set(spelt) == set(keys) else []
    array = finite_array(values, name)
    if array.shape != (len(keys),) or array.min() < 0 or array.max() == 0:
        raise InputError(
            f"{name} needs a number for each of {', '.join(keys)}, none of them negative"
        )
    return array


def _rates(rates: Any) -> tuple[float, ...]:
    if rates is None:
        return (1.0,) * len(PAIRS)
    if np.shape(rates) == (len(PAIRS) - 1,):
        rates = [*rates, 1]
    elif np.shape(rates) == (4, 4) and np.array_equal(rates, np.transpose(rates)):
        rates = np.asarray(rates)[np.triu_indices(4, 1)]
    return tuple(_in_order(rates, "rates", PAIRS).tolist())


def _frequencies(frequencies: Any, name: str) -> tuple[float, ...] | str | None:
    states = _states(name)
    if frequencies is None:
        return "empirical" if name in ("HKY", "GTR") else None
    if isinstance(frequencies, str):
        if choice(frequencies, "frequencies", ("empirical", "equal")) == "equal":
            frequencies = np.full(len(states), 1 / len(states))
        elif name != "JC":
            return "empirical"
    if name == "JC" and (
        isinstance(frequencies, str) or np.ptp(_in_order(frequencies, "frequencies", states))
    ):
        raise InputError("JC has equal frequencies; for others use HKY, with kappa=1 if you like")
    array = _in_order(frequencies, "frequencies", states)
    if abs(array.sum() - 1) > 0.02:
        raise InputError(f"frequencies must add up to 1, not {array.sum():.4g}")
    return None if name == "JC" else tuple(np.maximum(array, MIN_FREQUENCY).tolist())
