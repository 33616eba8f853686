"""Tests of distance matrices."""

from functools import partial

import numba
import pytest

from gpustat.bench import WORKLOADS

skbio = pytest.importorskip("skbio.stats.distance", reason="scikit-bio is not installed")

# The samples, our permutations, and those that the peer is timed on: it takes them one by one.
SIZES = [
    (20, 9999, 9999),
    (100, 9999, 9999),
    (500, 9999, 2000),
    (2000, 9999, 500),
    (2000, 999, 999),
]


@pytest.mark.parametrize(("samples", "count", "peer_count"), SIZES)
# The peer's default engine is Cython. Its optional one is faster for PERMANOVA only.
@pytest.mark.parametrize(
    ("name", "engine"), [("permanova", "cython"), ("permanova", "numba"), ("mantel", "cython")]
)
def test_against_scikit_bio(race, name, engine, samples, count, peer_count):
    numba.set_num_threads(1)
    trial = WORKLOADS[name].prepare((samples, count))
    ours, (first, second, _) = trial.run(), trial.inputs
    second = skbio.DistanceMatrix(second) if name == "mantel" else second
    peer = partial(getattr(skbio, name), skbio.DistanceMatrix(first), second, seed=1, engine=engine)
    answer = peer(permutations=9)
    assert trial.is_right(ours)
    assert ours.statistic == pytest.approx(answer[0 if name == "mantel" else "test statistic"])
    is_default = engine == "cython"
    race(
        trial.description + ("" if is_default else ", against the Numba engine"),
        trial.run,
        "scikit-bio",
        partial(peer, permutations=peer_count),
        10,
        simd_bound=False,
        peer_runs=3,
        peer_share=peer_count / count,
        scales=is_default and samples >= 500,
    )
