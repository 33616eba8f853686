"""Cluster mass and TFCE."""

from functools import partial

import numpy as np
import pytest

from benchmarks.conftest import fastest
from gpustat import resample
from gpustat.bench import WORKLOADS

stats = pytest.importorskip("mne.stats", reason="MNE is not installed")


@pytest.mark.parametrize(("name", "peer_count"), [("cluster-mass", 500), ("cluster-tfce", 25)])
def test_against_mne(race, name, peer_count):
    """MNE takes permutations one by one, so it gets a share of them, by its faster labelling."""
    trial = WORKLOADS[name]()
    values, groups, threshold, count = trial.inputs

    def peer(adjacency, permutations):
        return stats.permutation_cluster_test(
            [values[groups], values[~groups]],
            threshold or {"start": 0, "step": 0.1},
            permutations,
            stat_fun=stats.ttest_ind_no_p,
            adjacency=adjacency,
            buffer_size=None,
            verbose="error",
        )[0]

    graphs = {"grid": None, "graph": stats.combine_adjacency(*values.shape[1:])}
    best = fastest({key: partial(peer, graphs[key], peer_count // 10) for key in graphs})
    ours = trial.run()
    assert trial.is_right(ours)
    np.testing.assert_allclose(ours.statistic if threshold else ours.score, peer(graphs[best], 1))
    timed = partial(peer, graphs[best], peer_count)
    options = {"simd_bound": False, "scales": True, "peer_runs": 3}
    race(trial.description, trial.run, "MNE", timed, 20, peer_share=peer_count / count, **options)


def test_one_sample_against_mne(race):
    """MNE flips signs faster than it permutes groups."""
    values, count, peer_count = WORKLOADS["cluster-mass"]().inputs[0][:20], 1999, 500
    ours = partial(resample.cluster_test, values, threshold=2.1, n_resamples=count, rng=1)
    test = partial(stats.permutation_cluster_1samp_test, values, 2.1, verbose="error")
    peers = {
        key: partial(test, peer_count, adjacency=adjacency, buffer_size=None)
        for key, adjacency in enumerate([None, stats.combine_adjacency(*values.shape[1:])])
    }
    peer = peers[fastest(peers)]
    np.testing.assert_allclose(ours().statistic, peer()[0])
    name = f"Cluster mass, 24 x 24 x 24, one sample of 20, B = {count:,}"
    race(name, ours, "MNE", peer, 20, simd_bound=False, peer_share=peer_count / count)
