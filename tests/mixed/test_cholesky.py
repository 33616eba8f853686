import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gpustat.mixed._kernels.cholesky import Factor, NotPositiveDefinite, analyse, symbolic


@pytest.mark.parametrize(
    ("size", "density"), [(1, 1), (7, 0), (60, 0.03), (300, 0.006), (300, 0.1)]
)
@pytest.mark.parametrize("dissected", [False, True])
def test_against_dense_algebra(size, density, dissected, monkeypatch):
    if dissected:
        pytest.importorskip("pymetis")
        monkeypatch.setattr(symbolic, "DISSECT_FROM", 5)
    rng = np.random.default_rng(size)
    root = sparse.random_array((size, size), density=density, rng=rng)
    scale = 10 ** rng.uniform(-6, 6, size)
    plain = (root @ root.T + sparse.eye_array(size)).toarray()
    matrix, inverse = sparse.csr_array(plain * np.outer(scale, scale)), np.linalg.inv(plain)
    factor = Factor(analyse(matrix, np.inf), matrix)

    assert_allclose(factor.log_determinant, np.linalg.slogdet(plain)[1] + 2 * np.log(scale).sum())
    assert_allclose(factor.solve(np.diag(scale)) * scale[:, None], inverse, atol=1e-12)
    rows, columns = matrix.nonzero()
    entries = factor.selected_inverse().entries(rows, columns) * scale[rows] * scale[columns]
    assert_allclose(entries, inverse[rows, columns], atol=1e-12)
    lower = factor.triangle()[0].toarray() / scale[:, None]
    assert_allclose(lower @ lower.T, plain, atol=1e-12)


def test_refusals():
    matrix = sparse.csr_array(np.ones((30, 30)))
    assert analyse(matrix, 100) is None
    with pytest.raises(NotPositiveDefinite):
        Factor(analyse(matrix, np.inf), matrix)
