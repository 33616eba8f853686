import numpy as np
import pytest

from gpustat import InputError
from gpustat._backend.cuda import Kernel
from gpustat._backend.jit import kernel
from gpustat._backend.simd import iota, store
from gpustat._core.streams import below, seed_and_key
from tests.oracles import draws

KEY, BOUND = 0x1234_5678_9ABC_DEF0, 3 * 10**9  # This bound rejects 30% of the words.
EXPECTED = [[draws.below(BOUND - j % 4, j, r, 5, KEY) for r in range(8)] for j in range(40)]


@kernel
def fill(out):
    for block in range(len(out) // 4):
        for word, lanes in enumerate(below(BOUND, 1, block, iota(8), 5, KEY)):
            store(out, (4 * block + word) * 8, lanes)


def test_the_oracle_gives_the_known_answers_of_random123():
    assert draws.philox((0, 0, 0, 0), 0) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert draws.philox((draws.LOW,) * 4, 2**64 - 1) == (
        0x408F276D,
        0x41C83B0E,
        0xA20BC7C6,
        0x6D5451FD,
    )


def test_cpu_draws_with_rejections():
    fill(out := np.empty((40, 8), np.uint64))
    np.testing.assert_array_equal(out, EXPECTED)


def test_gpu_draws_with_rejections(cuda):
    code = f"""{Kernel("common/philox.cuh", "").code}
    __global__ void fill(u32* out) {{
      const Words draws = Stream{{{KEY}ull, threadIdx.x, 5}}.below({BOUND}u, 1, blockIdx.x);
      for (int i = 0; i < 4; ++i) out[(4 * blockIdx.x + i) * 8 + threadIdx.x] = draws.word[i];
    }}"""
    out = cuda.empty((40, 8), np.uint32)
    cuda.RawModule(code=code, name_expressions=["fill"]).get_function("fill")((10,), (8,), (out,))
    np.testing.assert_array_equal(out.get(), EXPECTED)


@pytest.mark.parametrize("rng", [None, 7, 2**100, [1, 2], np.random.SeedSequence(3)])
def test_the_reported_seed_repeats_the_run(rng):
    seed, key = seed_and_key(rng)
    assert seed_and_key(seed) == (seed, key)


def test_a_generator_advances():
    generator = np.random.default_rng(1)
    assert (
        seed_and_key(generator) == seed_and_key(np.random.default_rng(1)) != seed_and_key(generator)
    )


def test_a_bad_seed_is_named():
    with pytest.raises(InputError, match="rng"):
        seed_and_key(-1)
