// Products with calls packed at two bits: a row of `length` words for each marker. The summed axis
// is cut into `slices`, each with its own sums. Values and sums have WIDTH columns.
#include "common/types.cuh"

[[maybe_unused]] constexpr int kLine = 8;
constexpr int kPerWord = 32, kMissing = 1, kHomozygous = 2;
constexpr u64 kLowBits = 0x5555555555555555ULL;

__device__ inline u64 of_kind(u64 codes, int kind) {
  return kind == kMissing ? codes >> 1 & ~codes & kLowBits : kind == kHomozygous ? codes & kLowBits : codes;
}

// At the top of a double, the i-th code reads as 2 (copies - 1), or as -0.0 if it is missing.
__device__ inline double twice_call(u32 codes, int i) {
  return __longlong_as_double(i64(u64(codes << (30 - 2 * i) & 0xc0000000u) << 32));
}

// A thread sums MARKERS rows. The block passes the animals' values through shared memory.
template <int WIDTH, int MARKERS>
__global__ void over_animals(const u64* __restrict__ words, i64 markers, i64 length,
                             const double* __restrict__ values, int kind, int slices,
                             double* __restrict__ sums) {
  constexpr int kStaged = kLine * kPerWord * WIDTH;
  __shared__ double staged[kStaged];
  const int slice = blockIdx.x % slices;
  const i64 first = (i64(blockIdx.x / slices) * blockDim.x + threadIdx.x) * MARKERS;
  double totals[MARKERS][WIDTH] = {};
  for (i64 line = slice; line < length / kLine; line += slices) {
    __syncthreads();
    for (int k = threadIdx.x; k < kStaged; k += blockDim.x) staged[k] = values[line * kStaged + k];
    __syncthreads();
    for (int half = 0; half < 2 * kLine && first < markers; ++half) {
      u32 codes[MARKERS];
#pragma unroll
      for (int m = 0; m < MARKERS; ++m) {
        const u64 word = words[min(first + m, markers - 1) * length + line * kLine + half / 2];
        codes[m] = u32(of_kind(word, kind) >> half % 2 * 32);
      }
#pragma unroll
      for (int i = 0; i < 16; ++i)
#pragma unroll
        for (int j = 0; j < WIDTH; ++j)
#pragma unroll
          for (int m = 0; m < MARKERS; ++m)
            totals[m][j] =
                fma(twice_call(codes[m], i), staged[(half * 16 + i) * WIDTH + j], totals[m][j]);
    }
  }
#pragma unroll
  for (int m = 0; m < MARKERS; ++m)
#pragma unroll
    for (int j = 0; j < WIDTH; ++j)
      if (first + m < markers) sums[(slice * markers + first + m) * WIDTH + j] = totals[m][j] / 2;
}

// A thread sums the columns of ANIMALS neighbours, at most 16, from the word `first_word` on.
template <int WIDTH, int ANIMALS>
__global__ void over_markers(const u64* __restrict__ words, i64 markers, i64 length, i64 first_word,
                             const double* __restrict__ values, int kind, int slices,
                             double* __restrict__ sums) {
  const int slice = blockIdx.x % slices;
  const i64 first = (i64(blockIdx.x / slices) * blockDim.x + threadIdx.x) * ANIMALS;
  const i64 animals = (length - first_word) * kPerWord;
  if (first >= animals) return;
  double totals[ANIMALS][WIDTH] = {};
  for (i64 marker = slice; marker < markers; marker += slices) {
    const u64 word = words[marker * length + first_word + first / kPerWord];
    const u32 codes = u32(of_kind(word, kind) >> first % kPerWord * 2);
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) {
      const double value = values[marker * WIDTH + j];
#pragma unroll
      for (int i = 0; i < ANIMALS; ++i) totals[i][j] = fma(twice_call(codes, i), value, totals[i][j]);
    }
  }
#pragma unroll
  for (int i = 0; i < ANIMALS; ++i)
#pragma unroll
    for (int j = 0; j < WIDTH; ++j)
      sums[(slice * animals + first + i) * WIDTH + j] = totals[i][j] / 2;
}
