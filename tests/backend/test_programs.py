import _thread
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpustat
from gpustat._backend.programs import Program, Step


def mix(start, stop, arrays, shift):
    source, target = arrays
    if shift < 0:
        raise ValueError("a negative shift")
    for i in range(start, stop):
        target[i] = (3 * source[i] + source[(i + shift) % len(source)]) % 1_000_003


def program_of(values, shift=501):
    other, items = np.empty_like(values), range(len(values))
    return Program(
        [
            Step(mix, items, ((values, other), shift), 1e3),
            Step(mix, range(0), ((values, other), 0), 1e3),
            Step(mix, items, ((other, values), 77), np.linspace(0, 2e3, len(values))),
            Step(mix, items[1:], ((values, values), len(values) - 1), 1.0, in_order=True),
        ]
    )


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_each_step_sees_all_of_the_one_before(threads):
    values, expected = np.arange(1000), np.arange(1000)
    with gpustat.config(threads=threads):
        program_of(values).repeat(40)
    for _ in range(40):
        for shift in (501, 77):
            expected = (3 * expected + np.roll(expected, -shift)) % 1_000_003
        for i in range(1, len(expected)):
            expected[i] = (3 * expected[i] + expected[i - 1]) % 1_000_003
    assert_array_equal(values, expected)


@pytest.mark.parametrize("times", [1, 10**9])
def test_an_error_in_a_step_ends_every_thread(times):
    with gpustat.config(threads=3), pytest.raises(ValueError, match="negative shift"):
        program_of(np.arange(1000), -1).repeat(times)


def test_ctrl_c_ends_a_long_program():
    program = program_of(np.arange(1000))
    program.repeat(1)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        program.repeat(10**12)
    signal.signal(signal.SIGINT, earlier)


def test_a_float_is_refused():
    with pytest.raises(TypeError, match="not float"):
        program_of(np.arange(10), 1.0)
