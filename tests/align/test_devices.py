"""Where "auto" runs alignments, and what stays on a GPU."""

import numpy as np
import pytest

import gpustat
from gpustat import align, datasets
from gpustat.align._kernels import KERNELS
from gpustat.align._kernels.plan import AlignmentPlan
from gpustat.align._pairwise.effort import pairs_effort, table_effort
from gpustat.align._sequences.queries import Queries
from tests.align.cases import DNA, PROTEIN


def prefers_gpu(effort, threads):
    return effort.on_gpu(threads) < effort.on_cpu(threads)


def test_small_jobs_stay_on_the_cpu(cuda, monkeypatch):
    for name in ("fill_table", "sweep_pairs"):
        monkeypatch.delattr(KERNELS.cuda, name)
    alpha, beta = datasets.haemoglobin()
    with gpustat.config(device="auto"):
        assert align.pairs(alpha, beta, PROTEIN, traceback=True).device == "cpu"
        assert align.search(alpha, [beta], PROTEIN).device == "cpu"
        assert align.scores([alpha], [beta], PROTEIN) == 282
        assert align.distances(["kitten", "sitting"], condensed=True) == 3


def test_a_large_search_takes_the_gpu(cuda, monkeypatch):
    monkeypatch.setattr(KERNELS.cuda, "fill_table", lambda plan, table, *_: not table.fill(0))
    proteins = datasets.proteins(2000)
    with gpustat.config(device="auto", threads=16):
        assert align.search(proteins[:8], proteins, PROTEIN).device == "cuda:0"
    assert prefers_gpu(table_effort(*[align.Sequences(proteins)] * 2), 16)


@pytest.mark.parametrize(
    ("mode", "count", "shape", "threads", "takes_gpu"),
    [
        ("global", 100_000, (150, 150), 1, True),
        ("global", 100, (150, 150), 1, False),
        ("infix", 10_000, (150, 500), 16, True),
        ("overlap", 1, (20_000, 20_000), 1, False),
    ],
)
def test_only_many_pairs_take_the_gpu(mode, count, shape, threads, takes_gpu):
    plan = AlignmentPlan.of(Queries("A" * shape[0], DNA), align.Sequences("A" * shape[1]), mode)
    pairs = plan.pairs(*np.zeros((2, count), int))
    assert prefers_gpu(pairs_effort(plan, pairs, None, True), threads) == takes_gpu


def test_packed_sequences_do_not_follow_the_array_that_they_came_from(device):
    codes, scoring = np.array([[0, 1, 2]]), align.Scoring(np.eye(3), 0, 0)
    packed = align.Sequences(codes)
    assert align.scores([[0, 1, 2]], packed, scoring) == 3
    codes[:] = 0
    assert align.scores([[0, 1, 2]], packed, scoring) == 3
    assert align.scores([[0, 1, 2]], codes, scoring) == 1
