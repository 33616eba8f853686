import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from gpustat._backend.elementary import cos_and_sin, log
from gpustat._backend.jit import kernel
from gpustat._backend.simd import iota, load, store
from gpustat._core.normals import normal_pair


@kernel
def evaluate(positive, angles, out):
    for i in range(0, len(angles), 4):
        values = (log(load(positive, i, 4)), *cos_and_sin(load(angles, i, 4)))
        for row, value in enumerate(values + normal_pair(3, iota(4) + i, 0, 2026)):
            store(out, row * len(angles) + i, value)


def test_elementary_functions_and_normal_draws():
    angles = np.linspace(-np.pi, np.pi, 100_000)
    positive, out = np.exp(angles**5), np.empty((5, len(angles)))
    evaluate(positive, angles, out)
    assert_allclose(out[0], np.log(positive), 1e-15)
    assert_allclose(out[1:3], [np.cos(angles), np.sin(angles)], 0, 1e-15)
    for draws in out[3], out[4], (out[3] + out[4]) / 2**0.5:
        assert stats.kstest(draws, "norm").pvalue > 0.001
