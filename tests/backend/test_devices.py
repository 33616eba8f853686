import shutil
import threading

import numpy as np
import pytest

import gpustat
from gpustat import kalman, resample
from gpustat._backend import device as device_module
from gpustat._backend import gpu, settings
from gpustat._backend.device import use
from gpustat._backend.prediction import Effort
from tests.support import python

X = np.arange(30.0) ** 2
LEVEL = kalman.StateSpace(transition=1, design=1, state_cov=1, obs_cov=2)


def mean_of_x(**options):
    return resample.bootstrap((X,), "mean", n_resamples=999, rng=1, **options)


def large_job(device):
    with use(device, effort=Effort(cost=1e12, problems=1e6)) as chosen:
        return chosen.name


@pytest.fixture
def broken_cupy(monkeypatch):
    def install(error):
        def fail():
            raise error

        monkeypatch.setattr(gpu, "cupy", fail)
        gpu.probe.cache_clear()
        device_module._warn_once.cache_clear()

    yield install
    gpu.probe.cache_clear()


def test_importing_loads_nothing_heavy():
    code = "import sys, gpustat; print({'numba', 'cupy', 'pandas', 'scipy'} & set(sys.modules))"
    assert python(code) == "set()"


def test_auto_is_quietly_the_cpu_without_cupy(broken_cupy):
    broken_cupy(ModuleNotFoundError("No module named 'cupy'", name="cupy"))
    assert large_job(device="auto") == "cpu"
    assert [info.usable for info in gpustat.devices()] == [True, False]
    assert "cuda12" in gpustat.devices()[1].description


def test_auto_warns_once_about_an_unusable_cupy_and_cuda_never_falls_back(broken_cupy):
    broken_cupy(RuntimeError("no driver"))
    with pytest.warns(RuntimeWarning, match="no driver"):
        assert large_job(device="auto") == "cpu"
    large_job(device="auto")
    with pytest.raises(gpustat.DeviceError, match="no driver"):
        mean_of_x(device="cuda")


def test_auto_takes_a_usable_gpu(cuda):
    assert large_job(device="auto") == "cuda:0"
    assert gpustat.devices()[1].usable
    with pytest.raises(gpustat.DeviceError, match="numbered from 0"):
        mean_of_x(device="cuda:99")


def test_auto_does_not_start_a_gpu_for_a_small_job(broken_cupy):
    broken_cupy(AssertionError("this would be a warning"))
    assert kalman.filter(LEVEL, X, device="auto").device == "cpu"


def test_auto_leaves_a_job_that_is_only_a_copy_to_many_cores(cuda):
    likelihoods = Effort(cost=1.5e9, problems=1e6, traffic=4e9)
    for threads, expected in (16, "cpu"), (1, "cuda:0"):
        with (
            gpustat.config(device="auto", threads=threads),
            use(None, effort=likelihoods) as chosen,
            use(None) as inner,
        ):
            assert chosen.name == inner.name == expected


def test_auto_leaves_data_on_their_gpu(cuda):
    assert kalman.filter(LEVEL, cuda.asarray(X), device="auto").device == "cuda:0"


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_results_return_to_where_the_input_was(cuda, where):
    on_gpu = resample.bootstrap((cuda.asarray(X),), "mean", n_resamples=999, rng=1, device=where)
    assert isinstance(on_gpu.confidence_interval.low, cuda.ndarray)
    assert isinstance(mean_of_x(device=where).bootstrap_distribution, np.ndarray)
    np.testing.assert_allclose(
        on_gpu.bootstrap_distribution.get(), mean_of_x().bootstrap_distribution
    )
    assert "BCa" in repr(on_gpu)


def test_foreign_tensors_come_in_through_dlpack(cuda):
    class Tensor:
        array = cuda.asarray(X.reshape(3, 10), np.float32)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options) if cuda.__name__ == "cupy" else self.array

    model = kalman.StateSpace(transition=1, design=1, state_cov=1, obs_cov=2)
    found, expected = (
        kalman.filter(model, Tensor()),
        kalman.filter(model, X.reshape(3, 10), device="cpu"),
    )
    assert isinstance(found.mean, cuda.ndarray)
    np.testing.assert_allclose(found.to_frame(), expected.to_frame())


def test_running_out_of_gpu_memory_is_a_device_error(simulator, monkeypatch):
    def exhausted(*args):
        raise simulator.xp.cuda.memory.OutOfMemoryError(10, 10)

    monkeypatch.setattr(simulator.xp, "empty", exhausted)
    with pytest.raises(gpustat.DeviceError, match="out of memory"):
        mean_of_x(device="cuda")


def test_config_nests_overrides_the_environment_and_stays_in_its_thread(monkeypatch):
    monkeypatch.setenv("GPUSTAT_THREADS", "7")
    elsewhere = []
    with gpustat.config(threads=3, memory="1.5 GB"), gpustat.config(device="CUDA:1"):
        assert (settings.thread_count(), settings.default_device()) == (3, "cuda:1")
        assert device_module.CPU.budget() == 1_500_000_000
        thread = threading.Thread(target=lambda: elsewhere.append(settings.default_device()))
        thread.start()
        thread.join()
    assert (settings.thread_count(), settings.default_device()) == (7, "cpu")
    assert elsewhere == ["cpu"]


@pytest.mark.parametrize(
    "options",
    [
        {"device": "gpu"},
        {"threads": 0},
        {"threads": 1.5},
        {"memory": "lots"},
        {"memory": -1},
        {"cluster": 1},
    ],
)
def test_bad_settings_are_named(options):
    with pytest.raises(gpustat.InputError, match=next(iter(options))), gpustat.config(**options):
        pass


@pytest.mark.parametrize("variable", ["GPUSTAT_DEVICE", "GPUSTAT_THREADS"])
def test_bad_environment_variables_are_named(monkeypatch, variable):
    monkeypatch.setenv(variable, "many")
    with pytest.raises(gpustat.InputError, match=variable):
        mean_of_x()


def test_sharing_a_folder_with_the_gpu_monitor_is_explained(tmp_path):
    (tmp_path / "gpustat").mkdir()
    shutil.copy(gpustat.__file__, tmp_path / "gpustat")
    (tmp_path / "gpustat/nvml.py").touch()
    with pytest.raises(AssertionError, match="separate environments"):
        python(f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import gpustat")
