// Sums of 1, of WIDTH variables and, with PRODUCTS, of their products (i, j) for j <= i.
// Values are (data sets, observations, variables), and sums (data sets, terms, replicates).
#include "common/reduce.cuh"
#include "resample/team_draws.cuh"
#include "resample/tile.cuh"

template <int WIDTH, bool PRODUCTS>
struct Totals {
  static constexpr int kTerms = 1 + WIDTH + PRODUCTS * WIDTH * (WIDTH + 1) / 2;
  // More totals than this exceed the registers, and unrolling would only slow the compiler.
  static constexpr int kUnroll = kTerms <= 100 ? kTerms : 1;
  double term[kTerms] = {};

  // Adds one observation to every total but the count.
  __device__ void add(double weight, const double* variables) {
#pragma unroll kUnroll
    for (int i = 0; i < WIDTH; ++i) {
      const double weighted = weight * variables[i];
      term[1 + i] += weighted;
#pragma unroll kUnroll
      for (int j = 0; j < WIDTH; ++j)
        if constexpr (PRODUCTS)
          if (j <= i) term[1 + WIDTH + i * (i + 1) / 2 + j] += weighted * variables[j];
    }
  }

  __device__ void write(double* sums, i64 data_set, i64 replicate, i64 count) const {
#pragma unroll kUnroll
    for (int t = 0; t < kTerms; ++t) sums[(data_set * kTerms + t) * count + replicate] = term[t];
  }
};

// A team sums a resample as it draws it. A block serves `per_block` replicates of one data set.
// If CACHE is not 0 it holds the values in shared memory, where scattered reads are cheap.
template <int WIDTH, bool PRODUCTS, int TEAM, int CACHE>
__global__ void drawn_sums(const double* __restrict__ all_values, u32 size, u32 per_word, u64 key,
                           u32 stream, u32 stream_step, u32 first, i64 count, int per_block,
                           double* __restrict__ sums) {
  const i64 blocks_per_set = (count + per_block - 1) / per_block;
  const i64 data_set = blockIdx.x / blocks_per_set, start = blockIdx.x % blocks_per_set * per_block;
  const double* values = all_values + data_set * WIDTH * size;
  __shared__ double cache[CACHE ? CACHE : 1];
  if constexpr (CACHE > 0) {
    for (u32 i = threadIdx.x; i < WIDTH * size; i += blockDim.x) cache[i] = values[i];
    __syncthreads();
  }
  const i64 stop = min(start + per_block, count);
  for (i64 r = start + threadIdx.x / TEAM; r < stop; r += blockDim.x / TEAM) {
    Totals<WIDTH, PRODUCTS> totals;
    const Stream draws{key, u32(first + r), u32(stream + data_set * stream_step)};
    for_each_draw<TEAM>(draws, size, per_word, [&](u32 index) {
      totals.add(1.0, CACHE ? cache + index * WIDTH : values + i64(index) * WIDTH);
    });
    totals.term[0] = size;
#pragma unroll
    for (int t = 1; t < totals.kTerms; ++t) totals.term[t] = team_sum<TEAM>(totals.term[t]);
    if (threadIdx.x % TEAM == 0) totals.write(sums, data_set, r, count);
  }
}

// A thread sums the observations whose row of the tile holds `label` or, if that is -1, by counts.
template <int WIDTH, bool PRODUCTS>
__global__ void weighted_sums(const double* __restrict__ values, i64 data_sets, i64 size,
                              const int* __restrict__ rows, int label, const u8* __restrict__ cells,
                              i64 draw_sets, i64 units, i64 count, double* __restrict__ sums) {
  const i64 data_set = global_thread() / count, r = global_thread() % count;
  if (data_set >= data_sets) return;
  const Column<const u8> column{cells + first_cell(data_set % draw_sets, r, count, units)};
  Totals<WIDTH, PRODUCTS> totals;
  for (i64 i = 0; i < size; ++i) {
    const int cell = column[rows[i]];
    const double weight = label < 0 ? cell : cell == label;
    totals.term[0] += weight;
    totals.add(weight, values + (data_set * size + i) * WIDTH);
  }
  totals.write(sums, data_set, r, count);
}
