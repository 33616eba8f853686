import numpy as np
import pytest

from gpustat._backend.cuda import Kernel
from tests.support import ROOT

DOT = Kernel(str(ROOT / "tests/backend/dot.cu"), "dot")


def test_python_numbers_take_the_declared_width(cuda):
    out = cuda.empty(1)
    DOT.launch(1, 32, 5, cuda.arange(5.0), cuda.ones(5), out)
    assert out.get()[0] == 10


def test_no_blocks_is_no_work(cuda):
    out = cuda.zeros(1)
    DOT.launch(0, 32, 5, cuda.ones(5), cuda.ones(5), out)
    assert out.get()[0] == 0


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda xp, a: (4, a, a), TypeError, "takes 4 arguments"),
        (lambda xp, a: (4.0, a, a, a), TypeError, "count must be a int64 scalar"),
        (lambda xp, a: (2**63, a, a, a), OverflowError, "int"),
        (lambda xp, a: (4, np.ones(4), a, a), TypeError, "a must be an array on cuda:0"),
        (lambda xp, a: (4, a, xp.ones(4, np.float32), a), TypeError, "b must be .* of float64"),
        (lambda xp, a: (4, a, xp.ones(8)[::2], a), TypeError, "b must be a C-contiguous"),
    ],
)
def test_arguments_are_held_to_the_signature(cuda, mistake, error, message):
    with pytest.raises(error, match=message):
        DOT.launch(1, 32, *mistake(cuda, cuda.ones(4)))


@pytest.mark.parametrize("shape", [(2**31, 32), (1, 2048), (1, 0)])
def test_impossible_grids_are_refused(cuda, shape):
    with pytest.raises(ValueError, match="cannot launch"):
        DOT.launch(*shape, 1, *[cuda.ones(1)] * 3)
