"""Graphs, grids of several dimensions, dynamic shared memory, and the rules of streams."""

import numpy as np
import pytest

from gpustat._backend import cuda as launcher
from gpustat._backend import transfers
from gpustat._backend.cuda import Kernel
from gpustat._backend.graphs import Graph
from tests.backend.test_launcher import DOT
from tests.support import ROOT


@pytest.fixture
def reverse_rows(monkeypatch):
    monkeypatch.setattr(launcher, "FOLDER", ROOT / "tests/backend")
    return Kernel("reverse_rows.cu", "reverse_rows")


def test_a_graph_runs_only_when_it_is_replayed(cuda):
    x, total = cuda.ones(5), cuda.zeros(1)

    def queue():
        cuda.add(x, 1, out=x)
        DOT.launch(1, 32, 5, x, x, total)

    graph = Graph(queue)
    assert total.get()[0] == 0
    graph.replay()
    graph.replay()
    assert total.get()[0] == 5 * 3**2


def test_a_graph_keeps_its_arrays_alive_and_counts_as_one_launch(simulator):
    xp = simulator.xp
    arrays, total = [xp.ones(5), xp.arange(5.0)], xp.zeros(1)
    graph = Graph(lambda: [DOT.launch(1, 32, 5, *[arrays.pop()] * 2, total) for _ in range(2)])
    with simulator.ledger.recording() as ledger:
        graph.replay()
    assert (ledger.totals()["launches"], total.get()[0]) == (1, 5)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda xp, x: x.get(),
        lambda xp, x: xp.asarray(np.ones(3)),
        lambda xp, x: x.set(np.ones(3)),
        lambda xp, x: xp.cuda.get_current_stream().synchronize(),
        lambda xp, x: transfers.mark().synchronize(),
        lambda xp, x: x + x,
    ],
)
def test_the_simulator_refuses_waits_copies_and_allocations_in_a_capture(simulator, mistake):
    x = simulator.xp.ones(3)
    with pytest.raises(simulator.StreamError, match="capturing"):
        Graph(lambda: mistake(simulator.xp, x))
    assert (x + x).get().sum() == 6


def test_a_gpu_recovers_from_a_failed_capture(cuda):
    x = cuda.ones(3)
    with pytest.raises(RuntimeError):
        Graph(x.get)
    assert (x + x).get().sum() == 6


def test_the_simulator_refuses_the_default_stream_and_a_freed_array(simulator):
    xp = simulator.xp
    with pytest.raises(simulator.StreamError, match="default stream"):
        xp.cuda.get_current_stream().begin_capture()
    x = xp.ones(3)
    with xp.cuda.Stream() as stream:
        stream.begin_capture()
        x += 1
        graph = stream.end_capture()
    del x
    with pytest.raises(simulator.StreamError, match="freed"):
        graph.launch()


def test_the_simulator_finds_a_missing_wait(simulator):
    xp = simulator.xp
    x, side = xp.ones(4), xp.cuda.Stream(non_blocking=True)
    slab = np.frombuffer(xp.cuda.alloc_pinned_memory(32))
    with pytest.raises(simulator.StreamError, match="race"):
        x.get(side, out=slab, blocking=False)
    side.wait_event(transfers.mark())
    slab[:] = 7
    x.set(slab, side)
    slab[:] = 8
    with pytest.raises(simulator.StreamError, match="changed before"):
        side.synchronize()


@pytest.mark.parametrize("width", [10, 7000])
def test_grids_of_two_dimensions_and_dynamic_shared_memory(cuda, reverse_rows, width):
    """The wider rows need more than the 48 KB that a kernel gets without asking."""
    values = np.random.default_rng(1).random((2, 3, width))
    rows = cuda.asarray(values)
    reverse_rows.launch((3, 2), (16, 2), rows, (width,), shared_bytes=8 * width)
    np.testing.assert_array_equal(rows.get(), values[..., ::-1])
