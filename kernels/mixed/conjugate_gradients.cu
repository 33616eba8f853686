// Steps on whole vectors, whose columns are problems of their own. Scalars stay in device memory, so
// that a graph can replay the iteration. The width is a power of two, so a thread keeps its column.
#include "common/philox.cuh"

constexpr int kThreads = 256, kWidth = 8;
enum Scalar { kFirstNorm, kGoal, kNorm, kTrueNorm, kIterations, kFactor };
enum Use { kBegin, kRestart, kStep, kTurn, kCheck };

// The block's sum for each column, in the first `width` threads.
__device__ double column_sum(double own, int width) {
  __shared__ double of_warp[kThreads / kWarp * kWidth];
  for (int gap = kWarp / 2; gap >= width; gap /= 2) own += __shfl_xor_sync(kWholeWarp, own, gap);
  if (threadIdx.x % kWarp < width) of_warp[threadIdx.x / kWarp * width + threadIdx.x % kWarp] = own;
  __syncthreads();
  double total = 0;
  if (threadIdx.x < width)
    for (int warp = 0; warp < kThreads / kWarp; ++warp) total += of_warp[warp * width + threadIdx.x];
  return total;
}

// out = a + factors * b, less what is null. Either may be `out`.
__global__ void combine(double* out, i64 count, int width, const double* a, const double* factors,
                        const double* b) {
  const i64 i = global_thread();
  if (i >= count) return;
  const double total = a ? a[i] : 0;
  out[i] = b ? fma(factors[i & (width - 1)], b[i], total) : total;
}

// Each block's share of the sum of weights[i] a[i, e] b[i, f], for one pair of effects.
__global__ void partial_dots(i64 rows, int k, int width, const double* __restrict__ a,
                             const double* __restrict__ b, const double* __restrict__ weights,
                             double* __restrict__ partials) {
  const int pair = blockIdx.x % (k * k), column = threadIdx.x % width, e = pair / k, f = pair % k;
  const i64 per_block = kThreads / width, stride = gridDim.x / (k * k) * per_block;
  double sum = 0;
  for (i64 i = blockIdx.x / (k * k) * per_block + threadIdx.x / width; i < rows; i += stride) {
    const double term = a[(i * k + e) * width + column];
    sum = fma(weights ? weights[i] * term : term, b[(i * k + f) * width + column], sum);
  }
  sum = column_sum(sum, width);
  if (threadIdx.x < width) partials[i64(blockIdx.x) * width + column] = sum;
}

// Puts a dot product to use. A column that has met its goal or its limit takes steps of length 0.
__global__ void settle(int use, const double* __restrict__ partials, int parts, int width,
                       const double* __restrict__ limits, double* __restrict__ state) {
  double total = 0;
  for (int i = threadIdx.x; i < parts * width; i += kThreads) total += partials[i];
  total = column_sum(total, width);
  if (threadIdx.x >= width) return;
  const auto at = [&](Scalar scalar) -> double& { return state[scalar * width + threadIdx.x]; };
  const double norm = at(kNorm);
  if (use == kBegin) {
    at(kFirstNorm) = at(kNorm) = total, at(kGoal) = limits[0] * total;
    at(kIterations) = 0, at(kFactor) = total > 0;
  } else if (use == kStep) {
    const bool is_active = norm > at(kGoal) && at(kIterations) < limits[1];
    at(kFactor) = is_active && total < 0 ? norm / -total : 0;
    at(kIterations) += is_active;
  } else if (use == kCheck) {
    at(kTrueNorm) = total;
  } else {
    at(kFactor) = use == kTurn && norm > 0 ? total / norm : 0;
    at(kNorm) = total;
  }
}

// out[i, :, j] = roots[:, :, j] x[i], where x is random signs with the variances in `values`.
// Without a seed, x is the values themselves.
__global__ void draw_probes(double* __restrict__ out, i64 rows, int k, const double* __restrict__ roots,
                            const double* __restrict__ values, const i64* __restrict__ seed, int stream) {
  const i64 i = global_thread() / kWidth;
  const int column = threadIdx.x % kWidth;
  if (i >= rows) return;
  for (int e = 0; e < k; ++e) {
    const i64 n = i * k + e;
    double x = seed ? sqrt(values[i]) : values[n];
    if (seed) {
      const Words bits = Stream{u64(seed[0]), u32(seed[1]), u32(stream)}.philox(n >> 4, 0);
      const u32 low = n & 4 ? bits.word[1] : bits.word[0], high = n & 4 ? bits.word[3] : bits.word[2];
      if (!((n & 8 ? high : low) >> ((n & 3) * 8 + column) & 1)) x = -x;
    }
    for (int a = 0; a < k; ++a) {
      double& target = out[(i * k + a) * kWidth + column];
      target = fma(roots[(a * k + e) * kWidth + column], x, e ? target : 0.0);
    }
  }
}
