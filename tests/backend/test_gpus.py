"""Where a GPU differs from a CPU: its memory, its libraries, and that there may be several."""

import numpy as np
import pytest
from scipy import sparse

import gpustat
from gpustat import kalman, resample
from gpustat._backend import cuda as launcher
from gpustat._backend import gpu
from gpustat._backend.arrays import gpu_of, to_host
from gpustat._backend.device import use
from gpustat.mixed._kernels.genotypes.cuda import invert
from gpustat.mixed._kernels.sparse import cuda as _cuda
from tests.backend.test_launcher import DOT

LEVEL = kalman.StateSpace(transition=1, design=1, state_cov=1, obs_cov=2)
Y = np.random.default_rng(1).normal(size=(6, 20)).cumsum(axis=1)


@pytest.fixture
def on_second_gpu(cuda, is_simulated, monkeypatch):
    """Puts an array on GPU 1, while GPU 0 stays current."""
    if is_simulated:
        monkeypatch.setattr("tests.cusim.settings.gpus", 2)
    if gpu.count() < 2:
        pytest.skip("there is only one GPU")

    def put(array):
        with cuda.cuda.Device(1):
            return cuda.asarray(array)

    return put


def forecasts(y):
    chosen = kalman.fit([kalman.ARIMA((0, 1, 0)), kalman.ARIMA((0, 2, 0))], y)
    return chosen.forecast(2).interval().low


def adjusted_pvalues(y):
    result = resample.max_t(y.T, n_resamples=99, rng=1)
    assert "significant" in repr(result)
    return result.pvalue_stepdown


@pytest.mark.parametrize("where", ["auto", "cpu", "cuda:0"])
@pytest.mark.parametrize(
    "job",
    [
        pytest.param(lambda y: kalman.filter(LEVEL, y).prediction_errors, id="filter"),
        pytest.param(lambda y: kalman.sample_states(LEVEL, y, 2, rng=1).states, id="samples"),
        pytest.param(lambda y: resample.bootstrap((y.T,), "mean", rng=1).bias, id="bootstrap"),
        forecasts,
        adjusted_pvalues,
    ],
)
def test_results_return_to_a_gpu_that_is_not_current(on_second_gpu, job, where):
    with gpustat.config(device=where):
        found = job(on_second_gpu(Y))
    with gpustat.config(device="cpu"):
        expected = job(Y)
    assert gpu_of(found) == 1
    np.testing.assert_allclose(to_host(found), expected, 1e-6, 1e-9)


@pytest.mark.parametrize("is_enough", [True, False])
def test_idle_memory_is_freed_for_a_launch(simulator, monkeypatch, is_enough):
    xp, compiled, freed = simulator.xp, launcher._compile, []

    def load(*args):
        if not (freed and is_enough):
            raise xp.cuda.driver.CUDADriverError(2)
        return compiled(*args)

    launcher._load.cache_clear()
    monkeypatch.setattr(launcher, "_compile", load)
    monkeypatch.setattr(xp.get_default_memory_pool(), "free_all_blocks", lambda: freed.append(1))
    ones, out = xp.ones(5), xp.empty(1)
    if is_enough:
        DOT.launch(1, 32, 5, ones, ones, out)
        assert out.get()[0] == 5
    else:
        with pytest.raises(gpustat.DeviceError, match="out of memory to start dot"):
            DOT.launch(1, 32, 5, ones, ones, out)


def test_a_complex_step_survives_cupys_arithmetic(cuda):
    options = {"method": "studentized", "n_resamples": 499, "confidence_level": 0.8, "rng": 1}
    found, expected = (
        resample.bootstrap(Y[:3], "f_oneway", device=where, **options).confidence_interval
        for where in ("cuda", "cpu")
    )
    np.testing.assert_allclose(found, expected, 1e-9)


def test_replicates_count_against_the_budget(cuda):
    with gpustat.config(memory="3MB"), pytest.raises(gpustat.InputError, match="lower n_resamples"):
        resample.bootstrap((Y[0],), "mean", n_resamples=1_000_000)


def test_offsets_past_32_bits_are_refused(cuda):
    with pytest.raises(gpustat.InputError, match="but the limit is"):
        _cuda.Matrix(sparse.csr_array((1, 2**31)))


def test_only_a_positive_definite_matrix_is_inverted(cuda):
    matrix = Y @ Y.T
    inverse, log_determinant = invert(cuda.asarray(matrix))
    np.testing.assert_allclose(inverse.get() @ matrix, np.eye(6), atol=1e-10)
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrix).logabsdet)
    assert np.isnan(invert(cuda.asarray(-matrix))[1])  # Its determinant is positive too.


def test_integers_are_converted_on_the_gpu_that_holds_them(on_second_gpu):
    found = kalman.loglik(LEVEL, on_second_gpu(Y.astype(int)))
    np.testing.assert_allclose(to_host(found), kalman.loglik(LEVEL, Y.astype(int)))


def test_a_requested_device_holds_for_the_calls_within(on_second_gpu):
    for requested in ("cpu", "cuda:1"):
        with use(requested), use(None) as inner:
            assert inner.name == requested


def test_a_call_ends_when_its_stream_has(simulator, monkeypatch):
    waits = []
    monkeypatch.setattr(
        simulator.xp.cuda.get_current_stream(), "synchronize", lambda: waits.append(1)
    )
    with use("cuda"):
        assert not waits
    assert waits


def test_the_budget_keeps_to_the_limit_of_cupys_pool(simulator, monkeypatch):
    pool = simulator.xp.get_default_memory_pool()
    monkeypatch.setattr(pool, "get_limit", lambda: 1500)
    monkeypatch.setattr(pool, "used_bytes", lambda: 500)
    with use("cuda") as device:
        assert device.budget() == 800


def test_a_larger_budget_is_advised_only_where_it_would_help(simulator):
    with use("cuda") as device, gpustat.config(memory="1MB"):
        with pytest.raises(gpustat.InputError, match=r"config\(memory"):
            device.require(2e6, "the job", "make it smaller")
        with pytest.raises(gpustat.InputError, match=r"smaller, or pass device='cpu'"):
            device.require(1e15, "the job", "make it smaller")
