"""What `device="auto"` needs to know of a resampling call, from times measured beside an H100."""

from gpustat._backend.prediction import Effort

# Intervals and p-values take about 200 small CuPy calls, with waits: 5 ms in all.
_LAUNCHES = 500
_SCALING = 0.2  # Sixteen threads are about four times as fast as one.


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
        traffic=8 * (values + replicates * rows),
        launches=_LAUNCHES * parts,
        scaling=_SCALING,
    )
