"""How a model's records are distributed about their linear predictor."""

from gpustat._core.checks import choice
from gpustat.mixed._equations.families.counts import Binomial, Counted, NegativeBinomial, Poisson
from gpustat.mixed._equations.families.family import Family
from gpustat.mixed._equations.families.threshold import Threshold

__all__ = ["FAMILIES", "Counted", "Family", "NegativeBinomial", "Threshold", "family_named"]

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Family, Binomial, Poisson, NegativeBinomial, Threshold)
}


def family_named(name: str) -> type[Family]:
    spelt = name.replace("-", "_").replace(" ", "_") if isinstance(name, str) else name
    return FAMILIES[choice(spelt, "family", FAMILIES)]
