"""What `device="auto"` needs to know of a resampling call, from times measured beside an H100."""

from gpustat._backend.prediction import Effort

# Moments and quantiles take about ten launches, and other statistics up to a few hundred.
_LAUNCHES = 200
_SCALING = 0.5


def resampling_effort(
    replicates: float, *, cost: float, values: int, rows: int, parts: int = 1
) -> Effort:
    """The effort of `replicates` of a statistic with `rows` values, from data of `values` numbers.

    Args:
        cost: Nanoseconds on one core for each of those numbers in each replicate.
        parts: The groups of data sets that are worked on one after another.
    """
    return Effort(
        cost * values * replicates,
        problems=replicates * rows / parts,
        traffic=8 * (values + 20 * rows),
        launches=_LAUNCHES * parts,
        scaling=_SCALING,
    )
