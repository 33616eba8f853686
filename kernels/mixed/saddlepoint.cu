// The saddlepoints of T = sum(x (successes - trials * mean)): a block for each row x and tail.
// The steps are those of gpustat/mixed/_kernels/saddlepoint/cpu.py.
#include "common/reduce.cuh"

constexpr int kMaxSteps = 60;
constexpr double kTolerance = 1e-8, kEdge = 1 - 1e-6, kMaxExponent = 300;

// A probability of success whose log odds are moved by t x.
struct Tilted {
  double exponent, divisor, probability;

  __device__ Tilted(double x, double mean, double t)
      : exponent(max(min(x * t, kMaxExponent), -kMaxExponent)) {
    const double odds = mean * exp(exponent);
    divisor = 1 - mean + odds;
    probability = odds / divisor;
  }
};

__global__ void solve_saddlepoints(const double* __restrict__ columns, i64 records,
                                   const double* __restrict__ means,
                                   const double* __restrict__ trials,
                                   const double* __restrict__ deviates, double* __restrict__ out) {
  const double* column = columns + blockIdx.x / 2 * records;
  const double sign = blockIdx.x % 2 ? -1 : 1;
  double variance = 0, reach = 0, fourth = 0;
  for (i64 i = threadIdx.x; i < records; i += blockDim.x) {
    const double x = sign * column[i], share = trials[i] * x * x * means[i] * (1 - means[i]);
    variance += share;
    fourth += share * x * x;
    reach += trials[i] * (max(x, 0.0) - x * means[i]);
  }
  variance = block_sum(variance);
  const double target = min(deviates[blockIdx.x / 2] * sqrt(variance), kEdge * block_sum(reach));
  double t = min(target / variance, 2 * sqrt(variance / block_sum(fourth)));
  double low = 0, high = infinity(), second = variance;
  for (int step = 0; step < kMaxSteps; ++step) {
    double first = second = 0;
    for (i64 i = threadIdx.x; i < records; i += blockDim.x) {
      const double x = sign * column[i], tilted = Tilted(x, means[i], t).probability;
      first += trials[i] * x * (tilted - means[i]);
      second += trials[i] * x * x * tilted * (1 - tilted);
    }
    first = block_sum(first), second = block_sum(second);
    if (fabs(first - target) <= kTolerance * target) break;
    (first < target ? low : high) = t;
    const double moved = t + log(target / first) * first / second;
    t = low < moved && moved < min(high, 4 * t) ? moved : min((low + high) / 2, 4 * t);
  }
  double divergence = 0;
  for (i64 i = threadIdx.x; i < records; i += blockDim.x) {
    const Tilted tilted(sign * column[i], means[i], t);
    divergence += trials[i] * (tilted.probability * tilted.exponent - log(tilted.divisor));
  }
  divergence = block_sum(divergence);
  if (threadIdx.x == 0)
    out[2 * blockIdx.x] = 2 * divergence, out[2 * blockIdx.x + 1] = t * t * second;
}
