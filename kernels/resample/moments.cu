// Sums of the data and of tiles. Values are (data sets, observations, variables).
#include "resample/pilot.cuh"
#include "resample/tile.cuh"
#include "resample/totals.cuh"

// A sum, and what rounding has left out of it.
struct Compensated {
  double sum = 0, remainder = 0;

  __device__ void add(double value, double its_remainder = 0) {
    const double before = sum;
    sum += value;
    const double added = sum - before;
    remainder = (remainder + its_remainder) + ((before - (sum - added)) + (value - added));
  }

  __device__ void add_across_warp() {
#pragma unroll
    for (int bit = kWarp / 2; bit > 0; bit /= 2)
      add(__shfl_xor_sync(kWholeWarp, sum, bit), __shfl_xor_sync(kWholeWarp, remainder, bit));
  }
};

// A block centres and sums a data set. arguments.py explains the result, `Centred`.
template <int WIDTH, bool PRODUCTS>
__global__ void centre(const double* __restrict__ all_values, i64 size, i64 step,
                       double* __restrict__ all_deviations, double* __restrict__ all_constants) {
  constexpr int kTerms = Totals<WIDTH, PRODUCTS>::kTerms;
  __shared__ double of_warp[kTerms][2][kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const double* values = all_values + blockIdx.x * size * WIDTH;
  double* deviations = all_deviations + blockIdx.x * size * WIDTH;
  double* constants = all_constants + i64(blockIdx.x) * (WIDTH + 2 * kTerms);

  double centres[WIDTH];
#pragma unroll
  for (int j = 0; j < WIDTH; ++j) {
    const Pilot pilot(lane * step < size ? values[lane * step * WIDTH + j] : not_a_number());
    centres[j] = pilot.at(pilot.size / 2);
    if (threadIdx.x == 0) constants[j] = centres[j];
  }
  Compensated sums[kTerms];
#pragma unroll 4
  for (i64 i = threadIdx.x; i < size; i += blockDim.x) {
    double variables[WIDTH];
#pragma unroll
    for (int j = 0; j < WIDTH; ++j)
      deviations[i * WIDTH + j] = variables[j] = values[i * WIDTH + j] - centres[j];
    Totals<WIDTH, PRODUCTS> one;
    one.add(1.0, variables);
#pragma unroll
    for (int t = 1; t < kTerms; ++t) sums[t].add(one.term[t]);
  }
#pragma unroll
  for (int t = 1; t < kTerms; ++t) {
    sums[t].add_across_warp();
    if (lane == 0) of_warp[t][0][warp] = sums[t].sum, of_warp[t][1][warp] = sums[t].remainder;
  }
  __syncthreads();
  if (warp > 0) return;
  for (int t = 0; t < kTerms; ++t) {
    Compensated total;
    if (t > 0 && lane * kWarp < blockDim.x) total.add(of_warp[t][0][lane], of_warp[t][1][lane]);
    total.add_across_warp();
    if (lane > 0) continue;
    constants[WIDTH + t] = t ? total.sum : size;
    constants[WIDTH + kTerms + t] = total.remainder;
  }
}

// A thread sums the observations whose row of the tile holds `label` or, if that is -1, by counts.
// The sums are (data sets, terms, replicates).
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
  constexpr int kUnroll = Totals<WIDTH, PRODUCTS>::kUnroll;
#pragma unroll kUnroll
  for (int t = 0; t < totals.kTerms; ++t)
    sums[(data_set * totals.kTerms + t) * count + r] = totals.term[t];
}
