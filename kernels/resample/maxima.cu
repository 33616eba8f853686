// Westfall and Young's counts over a piece of a matrix product. arguments.py explains Score.
#include "common/types.cuh"

// A thread takes a permutation through the features, from the least significant on. For each
// feature, `counts` gains those that reach its bar: by their own score, and by the running maximum.
__global__ void step_down(const double* __restrict__ products, int factors, i64 capacity,
                          i64 permutations, double offset, double slope, double curve, double side,
                          double smallest_divisor, const double* __restrict__ bars, i64 features,
                          double* __restrict__ maxima, u32* __restrict__ counts) {
  const i64 r = global_thread();
  const u32 active = __ballot_sync(kWholeWarp, r < permutations);
  if (r >= permutations) return;
  double highest = maxima[r];
  for (i64 feature = 0; feature < features; ++feature) {
    double divisor = offset;
    for (int factor = 1; factor < factors; ++factor) {
      const double other = products[(factor * capacity + feature) * permutations + r];
      divisor += other * (slope + curve * other);
    }
    const double effect = products[feature * permutations + r];
    const double square = effect * (side ? fabs(effect) * side : effect);
    const double value = square / max(divisor, smallest_divisor);
    highest = max(highest, value);
    const u32 own = __popc(__ballot_sync(active, value >= bars[feature]));
    const u32 stepped = __popc(__ballot_sync(active, highest >= bars[feature]));
    if (threadIdx.x % kWarp == 0) {
      atomicAdd(counts + 2 * feature, own);
      atomicAdd(counts + 2 * feature + 1, stepped);
    }
  }
  maxima[r] = highest;
}
