import math
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from gpustat._backend import simd, trace
from gpustat._backend.cuda import Kernel
from gpustat._backend.jit import kernel
from gpustat._backend.trace.symbols import RULES

LANES = 4
UFUNCS = [
    getattr(np, name, None) or getattr(special, name)
    for name in RULES
    if name not in ("where", "clip", "invert", "bitwise_and", "bitwise_or")
]
MATRIX = np.array([[1.0, 0.0, 2.5], [0.0, -1.0, 0.5]])
X = np.random.default_rng(1).uniform(-2, 2, (16, 3))
X[:4] = [[0, 0, 1], [0.5, 0.5, 2], [-0.25, 3, 0.25], [1.5, -1.5, 0]]


def everything(x, t):
    total = 1.0 * x
    total += MATRIX[0]
    total[1] *= t
    pieces = [
        *(ufunc(*x[: ufunc.nin]) for ufunc in UFUNCS),
        np.exp(x) - 2**x + x**3 / (1 + x**2) ** 0.5 + (x + 3) ** -2,
        MATRIX @ x + x @ MATRIX.T + np.dot(MATRIX, x),
        np.where(x > 0, x, -t) + np.where((x[0] < x[1]) & ~(x[2] >= 1) | (t == 0), 1, x[2]),
        np.select([x < -1, x < 1], [0, x], t),
        np.tanh(np.array([x[0], x[1] * t])) + np.clip(x[:2], -1, 0.5),
        np.maximum(np.stack([x, np.roll(x, 1)]), 0).sum(axis=0) + np.cumsum(x) + total,
        np.outer(x, x) * np.eye(3) + np.diag(x),
        [x.mean(), np.max(x), np.prod(x), x[0] % 0.7, 3, np.minimum(x[0], np.inf), np.nan],
    ]
    return np.concatenate([np.ravel(piece) for piece in pieces])


PROGRAM = trace.record(everything, 3, ())
with np.errstate(all="ignore"):
    EXPECTED = np.array([everything(x, 0.75) for x in X], float)


def on_lanes(text, outputs):
    def run(xs, t, ys):
        like = simd.splat(t, LANES)
        x, y = simd.stack(like, 3), simd.stack(like, outputs)
        for first in range(0, xs.shape[1], LANES):
            for i in range(3):
                x[i] = simd.load(xs, i * xs.shape[1] + first, LANES)
            trace.evaluate(text, x, like, y)
            for i in range(outputs):
                simd.store(ys, i * xs.shape[1] + first, y[i])

    return kernel(run)


def test_a_program_equals_its_function_in_numpy():
    np.testing.assert_allclose(PROGRAM(X, 0.75)[0], EXPECTED, 1e-13, 1e-15)


def test_a_program_equals_its_function_on_lanes():
    ys = np.empty(EXPECTED.T.shape)
    on_lanes(PROGRAM.text, len(ys))(X.T.copy(), 0.75, ys)
    np.testing.assert_allclose(ys.T, EXPECTED, 1e-13, 1e-15)


def test_the_functions_on_vectors_hold_for_every_number():
    def functions(x, t):
        return [np.exp(x[0]), np.log(x[0]), np.sin(x[0]), np.cos(x[0])]

    edges = [np.nan, np.inf, -np.inf, 0, 5e-324, 1e-310, 1e308, -1e308, 709.78, 709.79, -745, 1]
    zeros = np.pi / 2 * np.arange(0, 800_000, 801)
    xs = np.tile(np.concatenate([edges, zeros[:-3], np.linspace(-750, 750, 10_000)]), (3, 1))
    ys = np.empty((4, xs.shape[1]))
    on_lanes(trace.record(functions, 3, ()).text, 4)(xs, 0.0, ys)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(ys, functions(xs, 0), 1e-15, 1e-323)


@kernel
def interpreted(code, size, arena, inputs, ys):
    memory = simd.carve(arena, simd.splat(0.0, LANES), size)
    for first in range(0, ys.shape[1], LANES):
        for i in range(len(inputs)):
            memory[i] = simd.load(inputs, i * ys.shape[1] + first, LANES)
        trace.interpret(code, memory)
        for i in range(len(ys)):
            simd.store(ys, i * ys.shape[1] + first, memory[len(inputs) + i])


def test_a_program_equals_its_function_when_interpreted():
    ys, size = np.empty(EXPECTED.T.shape), PROGRAM.memory_size
    inputs = np.insert(X, 3, 0.75, axis=1).T.copy()
    interpreted(PROGRAM.code, size, simd.arena(8 * LANES * size), inputs, ys)
    np.testing.assert_allclose(ys.T, EXPECTED, 1e-13, 1e-15)


def test_a_program_equals_its_function_in_cuda(cuda):
    source = str(Path(__file__).with_name("run_program.cu"))
    run = Kernel(source, "run_program", macros=(("PROGRAM", PROGRAM.cuda("x", "t", "y")),))
    ys = cuda.empty(EXPECTED.shape)
    run.launch(1, len(X), cuda.asarray(X), 3, 0.75, ys, ys.shape[1])
    np.testing.assert_allclose(ys.get(), EXPECTED, 1e-13, 1e-15)


def test_known_entries_show_and_equal_steps_are_shared():
    def matrices(p):
        unused = np.log(p[1])
        return np.exp(p[0]) * np.eye(2) + 0 * unused, [np.exp(p[0]), p[1] ** 0, np.sqrt(4.0)]

    program = trace.record(matrices, 2)
    square, row = program.known()
    np.testing.assert_array_equal(square, [[np.nan, 0], [0, np.nan]])
    np.testing.assert_array_equal(row, [np.nan, 1, 2])
    assert (program.text.count("exp"), program.text.count("log")) == (1, 0)


def filled(x):
    result = np.zeros(2)
    result[0] = x[0]
    return result


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[0] if x[0] > 0 else 0, "cannot branch on a value; use np.where"),
        (lambda x: max(x[0], x[1]), "cannot branch"),
        (lambda x: np.sort(x), "cannot branch"),
        (lambda x: math.exp(x[0]), "NumPy's functions in place of math's"),
        (filled, "np.stack in place of filling"),
        (lambda x: special.j0(x), "j0 is not supported"),
        (lambda x: np.linalg.inv(np.diag(x)), "cannot be traced"),
        (lambda x: x[x > 0], "cannot be traced: IndexError"),
        (lambda x: [x[0], None], "cannot be traced: TypeError"),
    ],
)
def test_what_cannot_be_traced_raises_one_error(function, message):
    with pytest.raises(trace.TraceError, match=message):
        trace.record(function, 2)
