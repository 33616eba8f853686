import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tqdm

import gpustat
from gpustat import resample
from gpustat._backend import batch, transfers
from gpustat._backend.arrays import gpu_of
from gpustat._backend.device import CPU, use
from tests.support import python


def chunks_of(count, **options):
    seen = []
    batch.run(seen.append, count, CPU, label="test", **options)
    return sorted(seen, key=lambda chunk: chunk.start)


def replicates(seed):
    x = np.arange(500.0)
    return resample.bootstrap((x,), "mean", n_resamples=20_000, rng=seed).bootstrap_distribution


@pytest.mark.parametrize("seed", range(30))
def test_chunks_cover_the_batch_once(seed):
    rng = np.random.default_rng(seed)
    count, grain = int(rng.integers(0, 500)), int(rng.integers(1, 9))
    cost = 10 ** rng.uniform(0, 8, count) if seed % 2 else 10 ** rng.uniform(0, 8)
    with gpustat.config(threads=int(rng.integers(1, 5))):
        seen = chunks_of(count, cost=cost, grain=grain)
    assert [i for chunk in seen for i in range(chunk.start, chunk.stop)] == list(range(count))
    assert all(chunk.start % grain == 0 for chunk in seen)


def test_all_threads_together_stay_in_the_memory_budget():
    with gpustat.config(threads=4, memory=10_000):
        assert max(chunk.size for chunk in chunks_of(1000, cost=1e5, scratch=100)) == 25
        with pytest.raises(gpustat.InputError, match="memory budget"):
            chunks_of(1000, cost=1, scratch=20_000)


def test_threads_work_at_once():
    meeting = threading.Barrier(3)
    with gpustat.config(threads=3):
        batch.run(lambda chunk: meeting.wait(60), 3, CPU, cost=1e8, label=None)
    assert not meeting.broken


def test_an_error_reaches_the_caller_and_stops_the_rest():
    started = []

    def work(chunk):
        started.append(chunk)
        raise KeyError(chunk.start)

    with pytest.raises(KeyError), gpustat.config(threads=2):
        batch.run(work, 1000, CPU, cost=1e8, label=None)
    assert len(started) <= 2


@pytest.mark.parametrize(("wanted", "is_terminal"), [(True, 0), (None, 0), (None, 1), (False, 1)])
def test_progress_shows_on_a_terminal_or_on_request(wanted, is_terminal, capsys, monkeypatch):
    real = tqdm.tqdm
    monkeypatch.setattr(real, "monitor_interval", 0)
    monkeypatch.setattr(tqdm, "tqdm", lambda **options: real(**options | {"delay": 0}))
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    with gpustat.config(progress=wanted):
        chunks_of(10, cost=1e8)
    assert ("test" in capsys.readouterr().err) == bool(is_terminal if wanted is None else wanted)


def test_callers_in_several_threads_do_not_disturb_each_other():
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            list(pool.map(replicates, range(8))), list(map(replicates, range(8)))
        )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own():
    with gpustat.config(threads=2):
        expected = replicates(1)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            np.testing.assert_array_equal(
                pool.apply_async(partial(replicates, 1)).get(120), expected
            )


@pytest.mark.parametrize(
    "job",
    [
        "resample.bootstrap((np.arange(100.0 * size),), 'mean', n_resamples=1000 * size)",
        "align.pairs(['AC' * 500 * size], ['CA' * 1000 * size], align.Scoring.dna(gap_open=10**5))",
    ],
)
def test_ctrl_c_stops_jobs_that_would_take_hours(job):
    """The process can end only when its workers have stopped, even inside one huge problem."""
    code = f"""
        import os, signal, threading
        import numpy as np
        from gpustat import align, resample
        signal.signal(signal.SIGINT, signal.default_int_handler)
        run = lambda size: {job}
        run(1)
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            run(4000)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert python(code) == "stopped"


@pytest.mark.parametrize("max_size", [None, 1, 7])
def test_inputs_and_outputs_are_moved_for_each_chunk(device, max_size, monkeypatch):
    monkeypatch.setattr(transfers, "SMALL_BYTES", 512)
    values = np.random.default_rng(1).integers(0, 100, (40, 30)).T
    squares, numbers = np.empty(values.shape), np.empty(30, int)

    def work(chunk, values, names, squares, numbers):
        assert gpu_of(values) == gpu_of(squares) == chosen.index
        assert values.dtype == np.float64
        squares[...], numbers[...] = values * values, names

    with use(None) as chosen:
        batch.run(
            work,
            30,
            chosen,
            cost=1,
            label=None,
            inputs=[batch.OnDevice(values, np.float64), range(30)],
            outputs=[batch.OnDevice(squares), numbers],
            max_size=max_size,
        )
    np.testing.assert_array_equal(squares, values**2)
    np.testing.assert_array_equal(numbers, np.arange(30))
