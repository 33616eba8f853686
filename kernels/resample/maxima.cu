// Westfall and Young's counts over a piece of a matrix product, which is laid out as (features,
// factors, permutations).
#include "resample/score.cuh"

[[maybe_unused]] constexpr int kTallies = 2048;  // The features that a block tallies at a time.

// A thread takes a permutation through the features, from the least significant on. For each
// feature, `reached` gains the permutations whose score, and whose running maximum, reach its
// threshold. A block tallies both in one shared word, 16 bits each. The first HELD factors are
// loaded a BATCH of features ahead, into a second array, or the compiler would sink the loads.
template <int HELD, int SIDE, int BATCH>
__global__ void step_down(const double* __restrict__ products, int features, int factors,
                          i64 permutations, int effects, double offset, double linear,
                          double quadratic, const double* __restrict__ thresholds,
                          double* __restrict__ maxima, u32* __restrict__ reached) {
  __shared__ u32 tallies[kTallies];
  const Score score{effects, offset, linear, quadratic, SIDE};
  const i64 r = min(global_thread(), permutations - 1), stride = factors * permutations;
  const bool is_real = r == global_thread();
  const u32 lane = threadIdx.x % kWarp, real_lanes = __ballot_sync(kWholeWarp, is_real);
  double highest = is_real ? maxima[r] : 0;
  for (int start = 0; start < features; start += kTallies) {
    const int stop = min(start + kTallies, features);
    for (int f = threadIdx.x; f < stop - start; f += blockDim.x) tallies[f] = 0;
    __syncthreads();
    double next[BATCH][HELD];
    auto load = [&](int first) {  // Past the end, the last feature again: it moves no maximum.
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
#pragma unroll
        for (int k = 0; k < HELD; ++k)
          next[i][k] = __ldcs(products + min(first + i, stop - 1) * stride + k * permutations + r);
    };
    load(start);
    for (int first = start; first < stop; first += BATCH) {
      double held[BATCH][HELD];
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
#pragma unroll
        for (int k = 0; k < HELD; ++k) held[i][k] = next[i][k];
      if (first + BATCH < stop) load(first + BATCH);
      u32 unadjusted = 0, stepdown = 0;  // Lane i keeps the votes on feature first + i.
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        const int feature = min(first + i, stop - 1);
        double value = score.signed_square(held[i][0]), divisor = offset;
#pragma unroll
        for (int k = 1; k < HELD; ++k) score.add(k, held[i][k], value, divisor);
        if constexpr (HELD > 2)
          for (int k = HELD; k < factors; ++k)
            score.add(k, products[feature * stride + k * permutations + r], value, divisor);
        if constexpr (HELD > 1) value /= max(divisor, MIN_DIVISOR);
        if (value > highest) highest = value;
        const u32 by_value = __ballot_sync(kWholeWarp, value >= thresholds[feature]);
        const u32 by_highest = __ballot_sync(kWholeWarp, highest >= thresholds[feature]);
        if (lane == i) unadjusted = by_value, stepdown = by_highest;
      }
      if (lane < BATCH && first + lane < stop)
        atomicAdd(tallies + first - start + lane,
                  u32(__popc(unadjusted & real_lanes) | __popc(stepdown & real_lanes) << 16));
    }
    __syncthreads();
    // One 64-bit addition serves a feature's two 32-bit counts.
    for (int f = threadIdx.x; f < stop - start; f += blockDim.x)
      atomicAdd(reinterpret_cast<u64*>(reached) + start + f,
                u64(tallies[f] >> 16) << 32 | (tallies[f] & 0xffff));
  }
  if (is_real) maxima[r] = highest;
}

// A thread finds how many of all the sorted thresholds one score reaches.
__global__ void pool_scores(const double* __restrict__ products, int features, int factors,
                            i64 permutations, int effects, double offset, double linear,
                            double quadratic, int side, const double* __restrict__ thresholds,
                            i64 count, u64* __restrict__ pooled) {
  const i64 feature = global_thread() / permutations, r = global_thread() % permutations;
  if (feature >= features) return;
  const Score score{effects, offset, linear, quadratic, side};
  const double value =
      score.of(products + feature * factors * permutations + r, permutations, factors);
  i64 low = 0;
  for (i64 span = count; span > 1; span -= span / 2)
    if (value >= thresholds[low + span / 2]) low += span / 2;
  if (value >= thresholds[low]) atomicAdd(pooled + low + 1, u64(1));
}
