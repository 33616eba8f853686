"""Our lowering leaves out references and memory, and must still mean what Python means."""

import sys
from typing import NamedTuple

import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys

from gpustat._backend.jit import inline, kernel
from gpustat._backend.matrices import blas_product, matrix_at


class Pair(NamedTuple):
    first: np.ndarray
    second: np.ndarray


@inline
def longer(pair):
    first, second = pair
    return first if len(first) > len(second) else second[1:]


@inline
def doubled(values):
    copy = np.empty(len(values))
    for i, value in enumerate(values):
        copy[i] = 2 * value
    return copy


def returns_a_view(pair, turns):
    return longer(pair)[turns:]


def swaps_borrowed_arrays(pair, turns):
    current, other = pair
    for _ in range(turns):
        current, other = other[1:], current
    return current


def replaces_a_borrowed_array_by_its_own(pair, turns):
    current = pair.first
    for turn in range(turns):
        tail = current[1:]  # It must outlive the array that it views.
        current = doubled(pair.second if turn % 2 else current)
        current[0] += tail[0]
    return current


def picks_by_an_array(pair, turns):
    positions = np.empty(2, np.int64)
    positions[0], positions[1] = turns, 0
    picked = pair.first[positions]
    return Pair(picked, pair.second)[turns % 2]


def assigns_in_one_branch(pair, turns):
    count = 0
    for turn in range(turns + 1):
        if turn == 0:
            rest = pair.second[1:]
        count += len(rest)
    return pair.first[count % 3 :]


@pytest.fixture
def counted_allocations():
    _nrt_python.memsys_enable_stats()
    yield lambda: (stats := rtsys.get_allocation_stats()).mi_alloc - stats.mi_free
    _nrt_python.memsys_disable_stats()


@pytest.mark.parametrize(
    "function",
    [
        returns_a_view,
        swaps_borrowed_arrays,
        replaces_a_borrowed_array_by_its_own,
        picks_by_an_array,
        assigns_in_one_branch,
    ],
)
def test_results_are_pythons_and_nothing_leaks(function, counted_allocations, monkeypatch):
    pair, compiled = Pair(np.arange(6.0), np.arange(10.0, 18)), kernel(function)
    compiled(pair, 0)
    before = counted_allocations(), sys.getrefcount(pair.first), sys.getrefcount(pair.second)
    results = [compiled(pair, turns) for turns in range(4)]
    for helper in (longer, doubled):
        monkeypatch.setitem(globals(), helper.__name__, helper.py_func)
    for turns in range(4):
        assert results[turns].tolist() == function(pair, turns).tolist()
    del results
    after = counted_allocations(), sys.getrefcount(pair.first), sys.getrefcount(pair.second)
    assert after == before


@kernel
def multiply(a, b, scratch):
    blas_product(a, b, matrix_at(scratch, 1, a.shape[0], b.shape[1]))


@pytest.mark.parametrize("orders", ["CC", "FC", "CF"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 4, 1), (1, 4, 5), (3, 1, 5)])
def test_products_are_numpys(orders, shape):
    rng, scratch = np.random.default_rng(1), np.zeros(20)
    a, b = (np.asarray(rng.random(shape[k : k + 2]), order=orders[k]) for k in range(2))
    multiply(a, b, scratch)
    assert scratch[1 : 1 + shape[0] * shape[2]] == pytest.approx((a @ b).ravel(), rel=1e-14)
    assert scratch[0] == scratch[1 + shape[0] * shape[2]] == 0
