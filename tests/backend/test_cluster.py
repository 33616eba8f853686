"""Jobs on a real cluster of two worker processes, against the same jobs on one thread."""

import dataclasses
import os
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import gpustat
from gpustat import align, datasets, kalman, mixed, resample, study
from gpustat._backend import batch, settings
from gpustat._backend.dask import cluster, payloads, pieces, worker
from gpustat._backend.device import CPU, use
from gpustat._cli import main
from tests.support import two_workers

dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")

RNG = np.random.default_rng(1)
X, Y, SETS = RNG.lognormal(size=40), RNG.normal(size=40), RNG.lognormal(size=(300, 25))
GAPPY = np.where(RNG.random((6, 25)) < np.array([[0.2]] * 5 + [[1]]), np.nan, SETS[:6])
SERIES = RNG.normal(size=(70, 60)).cumsum(axis=1) + RNG.normal(size=(70, 60))
SERIES[3, 10:20] = np.nan
LEVEL = kalman.StateSpace(
    transition=1.0, design=1.0, state_cov=RNG.uniform(1, 2, (70, 1, 1)), obs_cov=1.0
)
PROTEINS = ["".join(RNG.choice(list("ACDEFGHIKLMNPQRSTVWY"), n)) for n in RNG.integers(1, 90, 150)]
READS = ["".join(RNG.choice(list("ACGT"), n)) for n in RNG.integers(0, 60, 100)]
BLOSUM = align.Scoring("BLOSUM62", gap_open=11, gap_extend=1)
HMM = align.ProfileHMM(
    "ACGT", RNG.dirichlet(np.ones(4), 9), [[0.9, 0.05, 0.05, 0.6, 0.4, 0.7, 0.3]] * 10
)
FEW = {"n_resamples": 999, "rng": 1}
BY_ROW = {"axis": 1, "method": "percentile", **FEW}
CALLS = {
    "bootstrap": lambda: resample.bootstrap((X,), "mean", n_resamples=99_999, rng=1),
    "function": lambda: resample.bootstrap((X,), lambda x: x.max() / x.sum(), **FEW),
    "optimism": lambda: resample.optimism(
        (X,), np.mean, lambda mean, x: abs(x - mean).mean(), n_resamples=20, rng=1
    ),
    "nested": lambda: resample.bootstrap((X,), "mean", method="studentized", n_inner=20, **FEW),
    "wild": lambda: resample.wild_test((Y, X), 1, n_resamples=9999, rng=1),
    "independent sets": lambda: resample.bootstrap(
        (SETS,), "mean", independent=True, **BY_ROW | {"n_resamples": 9999}
    ),
    "gaps": lambda: resample.bootstrap((GAPPY,), "mean", nan_policy="omit", **BY_ROW),
    "jackknife": lambda: resample.jackknife((GAPPY,), "mean", axis=1, nan_policy="omit"),
    "permutation": lambda: resample.permutation_test(
        (X, Y), "mean_difference", n_resamples=49_999, rng=1
    ),
    "max-T": lambda: resample.max_t(SETS.T, np.arange(25) % 2, **FEW),
    "loglik": lambda: kalman.loglik(LEVEL, SERIES),
    "filter": lambda: kalman.filter(LEVEL, SERIES),
    "smooth": lambda: kalman.smooth(LEVEL, SERIES),
    "forecast": lambda: kalman.forecast(LEVEL, SERIES, 3),
    "simulate": lambda: kalman.simulate(LEVEL, 20, rng=1),
    "sample states": lambda: kalman.sample_states(LEVEL, SERIES, 3, rng=1),
    "James-Stein": lambda: kalman.james_stein(LEVEL, SERIES),
    "fit": lambda: kalman.fit(kalman.Structural(trend="level"), SERIES[:24]),
    "pairs": lambda: align.pairs(
        READS, READS[::-1], align.Scoring.dna(), strand="both", traceback=True
    ),
    "scores": lambda: align.scores(PROTEINS[:5], PROTEINS, BLOSUM, mode="local"),
    "tall scores": lambda: align.scores(PROTEINS, PROTEINS[:5], BLOSUM, mode="local"),
    "all against all": lambda: align.scores(PROTEINS, None, BLOSUM, mode="local"),
    "search": lambda: align.search(PROTEINS[:4], PROTEINS, BLOSUM, top=5),
    "profile HMM": lambda: align.forward(HMM, READS),
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        dask.config.set({"distributed.nanny.pre-spawn-environ": {"OPENBLAS_NUM_THREADS": 2}}),
        # A local cluster closes a killed worker's nanny if it finds the worker absent at this time.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        two_workers(tmp_path_factory.mktemp("dask")) as client,
    ):
        yield client


@pytest.fixture
def sent(monkeypatch):
    """The pieces that go to workers. Jobs go there however small they are."""
    monkeypatch.setattr(pieces, "SMALL_JOB", 0)
    submit, seen = cluster.Dispatch._submit, []

    def counting(self, arguments, pickled):
        seen.append(arguments[0])
        return submit(self, arguments, pickled)

    monkeypatch.setattr(cluster.Dispatch, "_submit", counting)
    return seen


def assert_same(found, expected):
    if isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
        return
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), check_exact=True)
    for field in dataclasses.fields(expected):
        if isinstance(array := getattr(expected, field.name), np.ndarray):
            assert_same(getattr(found, field.name), array)


def spread(work, count, collect):
    """A problem to a piece."""
    options = {"schedule": "whole", "distribute": True, "max_size": 1}
    batch.run(work, count, CPU, cost=1e9, label="test", collect=collect, **options)


def on_each(work, count, client):
    yielded = []
    with gpustat.config(cluster=client):
        spread(work, count, yielded.append)
    return yielded


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def tasks_on(client):
    return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


@pytest.mark.filterwarnings("ignore::gpustat.DataWarning")
@pytest.mark.parametrize("name", CALLS)
def test_results_equal_those_of_one_machine(name, client, sent):
    with gpustat.config(threads=1):
        expected = CALLS[name]()
        with gpustat.config(cluster=client):
            found = CALLS[name]()
    assert len(sent) > 1
    assert_same(found, expected)


@pytest.mark.parametrize("name", ["bootstrap", "max-T", "filter", "pairs"])
def test_work_that_was_packed_for_a_cpu_runs_on_a_workers_gpu(name, cuda, sent, monkeypatch):
    """This process plays the worker, since another has no simulator."""

    class OnGpu:
        threads = 1

        def __init__(self, _, work, device):
            self.payload, large = payloads.pack(work, device)
            self.bulks = [payloads.Bulk(np.array(data)) for _, data in large]

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def results(self, pieces):
            for arguments in pieces:
                with gpustat.config(cluster=False), use("cuda") as device:
                    value = self.payload.open(self.bulks, device)(*arguments)
                yield cluster.Returned(arguments, 1, value, 1e-3)

    launch, launched = gpustat._backend.cuda.Kernel.launch, []
    monkeypatch.setattr(cluster, "Dispatch", OnGpu)
    monkeypatch.setattr(
        gpustat._backend.cuda.Kernel, "launch", lambda *args: launched.append(launch(*args))
    )
    call = {"bootstrap": lambda: resample.bootstrap((X,), "mean", **FEW)}.get(name, CALLS[name])
    on_cpu = settings.Settings(device="cpu")
    with settings.applied(on_cpu):
        expected = call()
    with settings.applied(dataclasses.replace(on_cpu, cluster=settings.Cluster(None))):
        found = call()
    assert launched
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), rtol=1e-9)


@pytest.mark.parametrize(
    ("asked", "own", "used"),
    [
        ("auto", "auto", "auto"),
        ("auto", "cuda:2", "cuda:2"),
        ("cuda:1", "cuda:2", "cuda:2"),
        ("cuda:1", "auto", "cuda"),
        ("cpu", "cuda:2", "cpu"),
    ],
)
def test_a_worker_takes_its_own_gpu(asked, own, used, monkeypatch):
    monkeypatch.setenv("GPUSTAT_DEVICE", own)
    assert worker.device_name(asked) == used


@pytest.mark.filterwarnings("ignore::gpustat.DataWarning")
def test_a_users_function_goes_to_the_workers_however_short_the_job_seems(client):
    with gpustat.config(cluster=client):
        result = resample.permutation_test((X, Y), lambda x, y: os.getpid(), n_resamples=9)
    assert set(result.null_distribution) <= set(client.run(os.getpid).values())


def test_a_piece_has_one_thread_and_no_cluster(client):
    def work(rows):
        import numba

        blas = max(library["num_threads"] for library in threadpoolctl.threadpool_info())
        yield settings.thread_count(), blas, numba.get_num_threads(), settings.current().cluster

    with gpustat.config(threads=8):
        assert set(on_each(work, 4, client)) == {(1, 1, 1, None)}


def test_shared_data_are_sent_once_and_then_released(client, monkeypatch):
    data, scatter, scattered = np.arange(100_000.0), client.scatter, []

    def counting(value, **options):
        scattered.append(type(value))
        return scatter(value, **options)

    def work(rows):
        yield data[rows.start]

    monkeypatch.setattr(client, "scatter", counting)
    with gpustat.config(cluster=client):
        assert sorted(on_each(work, 12, None)) == list(range(12))
        assert sorted(on_each(work, 2, None)) == [0, 1]
        assert scattered.count(payloads.Bulk) == 1
        data[0] = 7
        assert sorted(on_each(work, 2, None)) == [1, 7]
    wait_until(lambda: tasks_on(client) == 0)


def test_every_worker_is_used_after_dask_has_dropped_spare_copies(client):
    """Stealing is off, since it would hide pieces that pile up where the data are."""
    data = np.arange(100_000.0)

    def work(rows):
        yield data[rows.start], os.getpid()

    async def stealing(action, dask_scheduler):
        await getattr(dask_scheduler.extensions["stealing"], action)()

    def copies():
        client.amm.run_once()
        return [len(workers) for workers in client.who_has(list(held.values())).values()]

    client.run_on_scheduler(stealing, "stop")
    try:
        with gpustat.config(cluster=client):
            for _ in range(2):
                values, processes = zip(*on_each(work, 8, None), strict=True)
                assert (sorted(values), len(set(processes))) == (list(range(8)), 2)
                held = settings.current().cluster.held
                wait_until(lambda: copies() == [1])
    finally:
        client.run_on_scheduler(stealing, "start")


def test_few_pieces_are_in_flight(client, sent):
    ahead = []
    with gpustat.config(cluster=client):
        spread(lambda chunk: [chunk.start], 30, lambda _: ahead.append(len(sent) - len(ahead)))
    assert (len(ahead), max(ahead)) == (30, 4)


def test_small_jobs_and_mixed_models_stay_here(client, monkeypatch):
    monkeypatch.setattr(cluster, "Dispatch", None)
    birds, pedigree = datasets.bluetits()
    model = mixed.Model("tarsus ~ sex + (1 | A(animal))", birds, relations={"A": pedigree})
    with gpustat.config(cluster=client):
        assert resample.bootstrap((X,), "mean", **FEW).estimate == pytest.approx(X.mean())
        monkeypatch.setattr(pieces, "SMALL_JOB", 0)
        assert model.blup({"A(animal)": 0.5, "residual": 0.35}).converged


def test_errors_reach_the_caller(client, sent):
    lock = threading.Lock()
    with gpustat.config(cluster=client):
        with pytest.raises(ZeroDivisionError) as caught:
            resample.bootstrap((X,), lambda x: 1 / int(len(set(x)) == len(X)), **FEW)
        assert "failed on the data or on a resample" in caught.value.__notes__[0]
        with pytest.raises(gpustat.InputError, match=r"cannot be sent.*lock"):
            resample.bootstrap((X,), lambda x: lock and x.mean(), **FEW)


def test_a_worker_with_another_version_is_refused(client, monkeypatch):
    monkeypatch.setattr(gpustat, "__version__", "0.0.1")
    with pytest.raises(gpustat.DeviceError, match=r"this process has 0\.0\.1"):
        on_each(lambda rows: [1], 2, client)


def test_ctrl_c_cancels_the_pieces_even_those_that_run(client, tmp_path):
    def work(rows):
        (tmp_path / f"started {rows.start}").touch()
        try:
            batch.run(lambda _: time.sleep(0.01), 10**5, CPU, cost=1e8, label=None)
        finally:
            (tmp_path / f"stopped {rows.start}").touch()

    def interrupt():
        wait_until(lambda: any(tmp_path.iterdir()))
        os.kill(os.getpid(), signal.SIGINT)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            on_each(work, 1000, client)
    finally:
        signal.signal(signal.SIGINT, earlier)
    wait_until(lambda: tasks_on(client) == 0)
    wait_until(lambda: len([*tmp_path.glob("started*")]) == len([*tmp_path.glob("stopped*")]))
    assert len([*tmp_path.glob("started*")]) <= 4


def test_a_trial_that_calls_the_engine(client, tmp_path):
    def trial(rng, size, n):
        if n == 0:
            raise ValueError("no data")
        data = rng.normal(size=(size, n))
        result = resample.bootstrap((data,), "mean", independent=True, **BY_ROW | {"rng": rng})
        return {"error": result.standard_error, "process": np.full(size, os.getpid())}

    options = {"grid": {"n": [0, 10, 20]}, "replicates": 50, "block": 8, "rng": 1}
    with pytest.warns(gpustat.DataWarning, match="7 of 21 blocks failed"):
        expected = study.run(trial, **options)
    with pytest.warns(gpustat.DataWarning, match="7 of 21"), gpustat.config(cluster=client):
        found = study.run(trial, **options, out=tmp_path)
    assert os.getpid() not in set(found.to_frame()["process"])
    assert 'raise ValueError("no data")' in found.failures[0].traceback
    for result in found, study.load(tmp_path):
        frames = (own.to_frame().drop(columns="process") for own in (result, expected))
        pd.testing.assert_frame_equal(*frames, check_exact=True)


def test_commands_take_a_scheduler(client, sent, tmp_path, capsys):
    def output(*args):
        with pytest.raises(SystemExit, match="0"):
            main(list(map(str, args)))
        return capsys.readouterr().out

    pd.DataFrame({"x": X}).to_csv(table := tmp_path / "data.csv", index=False)
    (script := tmp_path / "trial.py").write_text(
        "SCALE = 2\ndef trial(rng, size): return {'x': SCALE * rng.random(size)}"
    )
    for command in ("bootstrap", table, "--seed", 1), ("study", script, "--seed", 1):
        sent.clear()
        assert output(*command, "--scheduler", client.scheduler.address) == output(*command)
        assert sent


def test_the_work_of_killed_workers_is_redone_even_if_the_data_died_too(client, tmp_path):
    """First one worker dies, and then both at once."""
    data = np.arange(100_000.0)

    def work(rows):
        time.sleep(0.01)
        yield data[rows.start], os.getpid()

    def keep(item):
        found.append(item)
        if len(found) in (3, 20):
            client.wait_for_workers(2)
            for process in list(client.run(os.getpid).values())[: 1 if len(found) == 3 else 2]:
                os.kill(process, signal.SIGKILL)
                killed.add(process)

    found, killed = [], set()
    with gpustat.config(cluster=client):
        spread(work, 40, keep)
    values, processes = zip(*found, strict=True)
    assert sorted(values) == list(range(40))
    assert processes[-1] not in killed
    client.wait_for_workers(2)
