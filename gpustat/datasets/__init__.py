"""Small real examples, and seeded simulators for benchmarks."""

from gpustat._core.pickling import pickle_publicly
from gpustat.datasets._dairy import Dairy, dairy
from gpustat.datasets._examples import (
    airline,
    bluetits,
    cd4,
    folder,
    haemoglobin,
    nile,
    us_gdp,
    wheat,
)
from gpustat.datasets._gene_drop import genotypes
from gpustat.datasets._simulated import proteins, trend_series

__all__ = [
    "Dairy",
    "airline",
    "bluetits",
    "cd4",
    "dairy",
    "folder",
    "genotypes",
    "haemoglobin",
    "nile",
    "proteins",
    "trend_series",
    "us_gdp",
    "wheat",
]
pickle_publicly(__name__)
