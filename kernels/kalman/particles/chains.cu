// A Metropolis-Hastings step, a chain to a thread: the twin of
// gpustat/kalman/_kernels/particles/cpu/chains.py.
#include "common/variates.cuh"
#include "kalman/particles/fields.cuh"

constexpr int kSize = SIZE;

// Moves the running mean and covariance towards the current point.
__device__ inline void adapt(const double* current, double* centre, double* root, double gain) {
  double change[kSize];
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    change[i] = sqrt(gain) * (current[i] - centre[i]);
    centre[i] += sqrt(gain) * change[i];
  }
#pragma unroll
  for (int j = 0; j < kSize; ++j) {
    const double radius = hypot(root[j * kSize + j], change[j]);
    const double cosine = root[j * kSize + j] / radius, sine = change[j] / radius;
#pragma unroll
    for (int i = j; i < kSize; ++i) {
      const double rotated = cosine * root[i * kSize + j] + sine * change[i];
      change[i] = cosine * change[i] - sine * root[i * kSize + j];
      root[i * kSize + j] = sqrt(1 - gain) * rotated;
    }
  }
}

__global__ void decide(i64 count, i64 width, i64 iterations, i64 burn_in, u64 key, const i64* columns,
                       double* points, double* roots, double* draws, double* constants, double* totals) {
  const i64 chain = global_thread();
  if (chain >= count) return;
  totals += chain * kTotals, constants += chain * width;
  const i64 iteration = totals[kRound];
  if (iteration > iterations) return;  // The last replay of a graph may run past the end.
  double *current = points + chain * 3 * (kSize + 1), *point = current + kSize + 1;
  double *root = roots + chain * kSize * kSize;
  double* draw = draws + (chain * (iterations + 1) + iteration) * (kSize + 2);
  Source source{{key, u32(chain), kChainStream}, u32(iteration)};
  if (iteration) {
    const double target = totals[kLoglik] + point[kSize];
    const bool is_accepted = log(source.uniform()) < target - current[kSize];
    for (int i = 0; i <= kSize; ++i) draw[i] = draw[i - kSize - 2];
    if (is_accepted) {
      for (int i = 0; i < kSize; ++i) current[i] = point[i], draw[i] = constants[columns[i]];
      current[kSize] = target, draw[kSize] = totals[kLoglik];
    }
    draw[kSize + 1] = is_accepted;
    if (iteration <= burn_in && current[kSize] > -infinity())
      adapt(current, point + kSize + 1, root, 3.0 / (iteration + 20));
  }
  for (int i = 0; i < kSize; ++i) point[i] = current[i];
  for (int j = 0; j < kSize; ++j) {
    const double jump = source.normal() * 2.38 / sqrt(double(kSize));
    for (int i = j; i < kSize; ++i) point[i] += root[i * kSize + j] * jump;
  }
  double out[kSize + 1];
  PRIOR
#pragma unroll
  for (int i = 0; i < kSize; ++i) constants[columns[i]] = out[i];
  point[kSize] = out[kSize] < infinity() ? out[kSize] : -infinity();
  totals[kRound] += 1;
  totals[kStep] = point[kSize] > -infinity() && iteration < iterations ? 0 : kFailed;
  totals[kLoglik] = totals[kShift] = 0, totals[kLogAhead] = -infinity();
}
