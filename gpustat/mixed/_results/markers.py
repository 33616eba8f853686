"""A genomic term's marker effects, and what they predict for new genotypes."""

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._backend.device import CPU, use
from gpustat._core.checks import proportion
from gpustat._errors import InputError, warn
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._inference.solution import Solution
from gpustat.mixed._kernels.packing import MISSING
from gpustat.mixed._relations.genomic import Genomic
from gpustat.mixed._relations.genotypes import Genotypes

_NO_ALLELE = ("0", ".")  # As PLINK and VCF write one that was never seen.
_ONE_CODING = r"[AB]+|[^B0-9]+|[0-9]+"  # Illumina's A and B, bases, or PLINK's 1 and 2.
_COMPLEMENTS = ("AT", "TA", "CG", "GC")
MIN_OVERLAP = 0.8  # The share of a fit's markers that each new animal must have.


def marker_effects(solution: Solution, term: RandomTerm) -> pd.DataFrame:
    """The effect of one more copy of each marker's counted allele."""
    relation, unknowns = _in_users_units(solution, term)
    effects = relation.weight * unknowns[relation.markers]
    return pd.DataFrame(effects, relation.genotypes._map.index, term.effects)


def predict(
    solution: Solution,
    term: RandomTerm,
    new: Genotypes,
    device: str | None,
    min_overlap: float,
) -> pd.DataFrame:
    """Predict from new calls, centred on the fit's frequencies so that the scale is the fit's."""
    if not isinstance(new, Genotypes):
        raise InputError(f"genotypes must be Genotypes, not {type(new).__name__}")
    relation, unknowns = _in_users_units(solution, term)
    positions, signs = _match(relation.genotypes, new)
    _require_overlap(
        relation.genotypes, new, positions, signs, proportion(min_overlap, "min_overlap")
    )
    effects = relation.weight * unknowns[relation.markers][positions] * signs[:, None]
    frequencies = 0.5 + signs * (relation.genotypes._frequencies[positions] - 0.5)
    # These frequencies serve one product, so the calls travel for it alone.
    with use(device, effort=new._effort(term.k)._replace(traffic=new.nbytes)) as chosen:
        values = to_host(new._centred(chosen, frequencies).times(effects))
    return pd.DataFrame(values + relation.offset(unknowns), new.ids, term.effects)


def carried_over(solution: Solution, earlier: RandomTerm, term: RandomTerm) -> pd.DataFrame:
    """An earlier solution as a genomic term's unknowns, in the user's units; NaN for new ones."""
    labels = _unknowns_of(term)
    if type(earlier.relation) is not type(term.relation) or not _unknowns_of(earlier).is_unique:
        return pd.DataFrame(np.nan, labels, term.effects)
    unknowns = pd.DataFrame(
        _in_users_units(solution, earlier)[1], _unknowns_of(earlier), earlier.effects
    )
    return unknowns.reindex(index=labels, columns=term.effects)


def _unknowns_of(term: RandomTerm) -> pd.Index:
    assert isinstance(term.relation, Genomic)
    means = ["mean"] * (term.relation.markers.start - len(term.levels))
    return ("id " + term.levels).append(
        [pd.Index(means), "marker " + term.relation.genotypes._map.index]
    )


def _in_users_units(solution: Solution, term: RandomTerm) -> tuple[Genomic, Floats]:
    if not isinstance(term.relation, Genomic):
        raise InputError(f"the term {term.name} has no markers; it needs Genotypes or SingleStep")
    unknowns = solution.unknowns[solution.equations.unknowns[term.name]].reshape(-1, term.k)
    return term.relation, unknowns @ solution.variances.basis(term).T


def _match(fitted: Genotypes, new: Genotypes) -> tuple[Integers, Floats]:
    """Each new marker's position in the fit; and 1, -1 if the other allele is counted, or 0."""
    ours, theirs = _candidates(fitted, new)
    signs = _orientation(fitted._map.iloc[ours], new.markers.iloc[theirs])
    # A name stands for several markers at a site with several alleles. Only one may fit.
    for side in ours, theirs:
        signs = signs * (np.bincount(side, signs != 0)[side] == 1)
    positions, oriented, fits = np.zeros(new.shape[1], int), np.zeros(new.shape[1]), signs != 0
    positions[theirs[fits]], oriented[theirs[fits]] = ours[fits], signs[fits]
    return positions, oriented


def _candidates(fitted: Genotypes, new: Genotypes) -> tuple[Integers, Integers]:
    """The positions of each pair of markers that have one name, or else one position."""
    sides = [side._map.filter(["allele", "other"]).reset_index() for side in (fitted, new)]
    if fitted._numbered == new._numbered and not sides[0].equals(sides[1]):
        if not any(side.duplicated().any() for side in sides):
            pairs = pd.merge(*(side[["marker"]].reset_index() for side in sides), on="marker")
            return pairs["index_x"].to_numpy(), pairs["index_y"].to_numpy()
        if not fitted._map.index.equals(new._map.index):
            raise InputError("some markers share a name, so they cannot be matched; rename them")
    if fitted.shape[1] != new.shape[1]:
        raise InputError(
            f"markers without names must be those of the fit, in its order, but there are "
            f"{new.shape[1]:,} and not {fitted.shape[1]:,}"
        )
    return np.arange(new.shape[1]), np.arange(new.shape[1])


def _orientation(fitted: pd.DataFrame, new: pd.DataFrame) -> Floats:
    """1 where both count the same allele, -1 where they count opposite ones, and otherwise 0."""
    ours, theirs = _alleles(fitted), _alleles(new)
    equal = [ours == side for side in (theirs, theirs[::-1])]
    unknown = [(ours == "") | (side == "") for side in (theirs, theirs[::-1])]
    may_be_same, may_be_swapped = (np.array(equal) | unknown).all(axis=1)
    is_same, is_swapped = (np.array(equal) & ~np.array(unknown)).any(axis=1)
    # PLINK's rs1_0 counts an allele that nobody has, and does not say which one they all have.
    is_unseen = (theirs[0] == "") & (ours[0] != "") & (new["frequency"].to_numpy() == 0)
    is_unseen &= "allele" in new
    # If each side names one allele, two that differ may be one, in another coding or strand.
    named = pd.Index(ours.sum(axis=0) + theirs.sum(axis=0), dtype=str)
    are_two = named.str.fullmatch(_ONE_CODING) & ~named.isin(_COMPLEMENTS)
    cases = [
        may_be_same & (is_same | (are_two & ~may_be_swapped)),
        may_be_swapped & (is_swapped | (are_two & ~may_be_same)),
        may_be_same & may_be_swapped & ~is_unseen,
    ]
    return np.select(cases, [1.0, -1.0, 1.0])


def _alleles(markers: pd.DataFrame) -> np.ndarray:
    """The counted alleles above the others, and "" for one that is not known."""
    alleles = markers.reindex(columns=["allele", "other"]).astype("string").fillna("")
    alleles = alleles.mask(alleles.isin(_NO_ALLELE), "")
    return np.array([column.str.upper() for _, column in alleles.items()], object)


def _require_overlap(
    fitted: Genotypes, new: Genotypes, positions: Integers, signs: Floats, min_overlap: float
) -> None:
    """Refuse new genotypes that lack too many of the markers that vary in the fit."""
    varies = fitted._minor > 0
    is_matched = varies[positions] & (signs != 0)
    total, called = varies.sum(), np.count_nonzero(is_matched & ~np.isnan(new._frequencies))
    if called and called >= min_overlap * total:
        _require_calls(new, is_matched, total, min_overlap)
        if absent := total - is_matched.sum():
            warn(
                f"{absent:,} of the fit's {total:,} markers are absent or have other alleles; "
                "they count as missing calls"
            )
        return
    varies[positions[is_matched & ~np.isnan(new._frequencies)]] = False
    name = fitted._map.index[varies.argmax()]
    cause = (
        f"{name!r} has no calls, other alleles, or an allele that may be either of the fit's (code "
        "both alike, and write a .raw file with PLINK's include-alt)"
        if name in new._map.index
        else f"the fit has names like {name!r}, and the new genotypes like {new._map.index[-1]!r}"
    )
    if not called:
        raise InputError(f"no marker is one of the fit's: {cause}")
    raise InputError(
        f"the new genotypes have only {called:,} of the fit's {total:,} markers: {cause}. Impute "
        "the others, fit again with the shared markers, or lower min_overlap= (--min-overlap) to "
        "count the others as missing calls"
    )


def _require_calls(new: Genotypes, is_matched: np.ndarray, total: int, min_overlap: float) -> None:
    """Where files from several chips were merged, some animals have few of the markers."""
    called = is_matched.sum() - new._on(CPU).by_animal(MISSING, 1.0 * is_matched[:, None])[:, 0]
    if (is_sparse := called < min_overlap * total).any():
        raise InputError(
            f"{is_sparse.sum():,} animal(s) have too few calls, such as "
            f"{new.ids[called.argmin()]!r} with {called.min():,.0f} of the fit's {total:,} "
            "markers. Impute the others, leave those animals out, or lower min_overlap= "
            "(--min-overlap)"
        )
