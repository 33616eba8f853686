// The first facts of each series, as gpustat/kalman/_kernels/traced/model.py lists them. A warp
// serves a series.
#include "common/types.cuh"

__global__ void survey_series(const double* __restrict__ y, i64 count, i64 steps, int observed,
                              int width, double* facts) {
  const i64 series = global_thread() / kWarp, length = steps * observed;
  if (series >= count) return;
  y += series * length, facts += series * width;
  i64 first = length, last = -1;
  double largest = 0;
  for (i64 i = threadIdx.x % kWarp; i < length; i += kWarp)
    if (y[i] == y[i]) first = min(first, i), last = i, largest = fmax(largest, fabs(y[i]));
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    first = min(first, __shfl_xor_sync(kWholeWarp, first, distance));
    last = max(last, __shfl_xor_sync(kWholeWarp, last, distance));
    largest = fmax(largest, __shfl_xor_sync(kWholeWarp, largest, distance));
  }
  if (threadIdx.x % kWarp > 0) return;
  facts[0] = last < 0 ? 0 : y[first], facts[1] = last < 0 ? 0 : first / observed;
  facts[2] = (last + observed) / observed, facts[3] = largest;
}
