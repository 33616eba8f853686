"""Copies between the host and a GPU, and what stays there."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpustat
from gpustat import kalman
from gpustat._backend import transfers
from gpustat._backend.arrays import fill, to_host
from gpustat._backend.device import use
from gpustat._backend.resident import Resident
from gpustat.kalman._series import copying


@pytest.fixture
def small_slabs(monkeypatch):
    monkeypatch.setattr(transfers, "SLAB_BYTES", 1024)
    monkeypatch.setattr(transfers, "SMALL_BYTES", 512)
    monkeypatch.setattr(transfers, "THREAD_BYTES", 512)
    transfers._conveyor.cache_clear()
    yield
    transfers._conveyor.cache_clear()


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.usefixtures("small_slabs")
def test_any_layout_and_type_arrives_and_returns(cuda, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 3, 20, 170], rng.integers(1, 3))) + (2,) * (seed % 2)
    array = rng.integers(0, 100, shape).astype(rng.choice(["<f8", ">f4", "u1", ">i8"]))
    array = [array, array.T, array[::-1], np.broadcast_to(array, (2, *shape))][seed % 4]
    with gpustat.config(threads=int(rng.integers(1, 5))):
        on_gpu = transfers.upload(array, np.float64)
        fill(returned := np.empty(array.shape[::-1], np.float32).T, on_gpu + 1)
    assert on_gpu.flags.c_contiguous
    np.testing.assert_array_equal(on_gpu.get(), array)
    np.testing.assert_array_equal(returned, array + 1.0)


def test_small_arrays_travel_in_one_copy(simulator):
    arrays = [np.arange(5), np.eye(3)[::2], np.empty((0, 4)), np.array(True), np.ones(3, "u1")]
    with use("cuda") as device, simulator.ledger.recording() as ledger:
        placed = device.put_all(arrays)
    assert (ledger.totals()["copies"], ledger.totals()["launches"]) == (1, 0)
    for array, on_gpu in zip(arrays, placed, strict=True):
        np.testing.assert_array_equal(to_host(on_gpu), array, strict=True)


def test_many_callers_share_a_bounded_amount_of_page_locked_memory(cuda, is_simulated):
    def round_trip(number):
        with gpustat.config(threads=4), cuda.cuda.Stream(non_blocking=True):
            return to_host(transfers.upload(np.full(1_500_000, number)) * 2).mean()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(round_trip, range(6))) == [0, 2, 4, 6, 8, 10]
    if is_simulated:
        from tests.cusim.streams import page_locked_bytes

        assert 0 < page_locked_bytes() < 128e6


def test_a_resident_value_is_built_once_and_is_ready_on_every_stream(cuda):
    resident, builds = Resident(), []

    def total(_):
        with cuda.cuda.Stream(non_blocking=True), use("cuda") as device:
            value = resident.get(device, "x", lambda: builds.append(1) or cuda.arange(100.0) + 1)
            return float(value.sum())

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(total, range(8))) == {5050}
    assert builds == [1]
    assert not pickle.loads(pickle.dumps(resident))._entries
    assert not copy.deepcopy(resident)._entries


@pytest.mark.parametrize("is_borrowed", [False, True])
def test_a_model_never_gives_stale_numbers(device, monkeypatch, is_borrowed):
    """A small array is copied, so later changes are not the model's. A large one is followed."""

    def model(transition):
        return kalman.StateSpace(
            transition=transition, design=1, state_cov=1, obs_cov=2, diffuse=False
        )

    if is_borrowed:
        monkeypatch.setattr(copying, "MAX_COPIED", 8)
    y, transition = np.random.default_rng(1).normal(size=(3, 9)), np.zeros((3, 1, 1))
    before = kalman.loglik(kept := model(transition), y)
    transition[1] = 0.8
    expected = kalman.loglik(model(transition.copy()), y) if is_borrowed else before
    np.testing.assert_allclose(kalman.loglik(kept, y), expected, 1e-12)
    if is_borrowed:
        transition[2] = np.nan
        with pytest.raises(gpustat.InputError, match=r"transition\[2"):
            kalman.loglik(kept, y)
