// Westfall and Young's counts over a piece of a matrix product. arguments.py explains Score.
#include "common/types.cuh"

// A thread takes a permutation through the features, from the least significant on. For each
// feature, `counts` gains the permutations whose score, and whose running maximum, reach its
// threshold.
__global__ void step_down(const double* __restrict__ products, int factors, i64 capacity,
                          i64 permutations, double offset, double linear, double quadratic,
                          double side, double min_divisor, const double* __restrict__ thresholds,
                          i64 features, double* __restrict__ maxima, u32* __restrict__ counts) {
  const i64 r = global_thread();
  const u32 active = __ballot_sync(kWholeWarp, r < permutations);
  if (r >= permutations) return;
  double highest = maxima[r];
  for (i64 feature = 0; feature < features; ++feature) {
    double divisor = offset;
    for (int factor = 1; factor < factors; ++factor) {
      const double other = products[(factor * capacity + feature) * permutations + r];
      divisor += other * (linear + quadratic * other);
    }
    const double effect = products[feature * permutations + r];
    const double square = effect * (side ? fabs(effect) * side : effect);
    const double value = square / max(divisor, min_divisor);
    highest = max(highest, value);
    const u32 unadjusted = __popc(__ballot_sync(active, value >= thresholds[feature]));
    const u32 stepdown = __popc(__ballot_sync(active, highest >= thresholds[feature]));
    if (threadIdx.x % kWarp == 0) {
      atomicAdd(counts + 2 * feature, unadjusted);
      atomicAdd(counts + 2 * feature + 1, stepdown);
    }
  }
  maxima[r] = highest;
}
