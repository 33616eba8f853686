// All the steps of an ensemble filter, a series to a block: the twin of `filter_members` in
// gpustat/kalman/_kernels/ensemble/cpu.py. TRANSITION and OBSERVE are the model's programs.
#include "common/normals.cuh"
#include "kalman/ensemble/analysis.cuh"
#include "kalman/views.cuh"

constexpr int kPairs = (NOISES + 1) / 2;

// The parameters, and then the inputs at one step.
struct Named {
  const double *params, *inputs;

  __device__ double operator[](int i) const {
    return i < PARAMETERS ? params[i] : inputs[i - PARAMETERS];
  }
};

__global__ void __launch_bounds__(THREADS, 2)
    filter_members(Longs<8> sizes, Longs<19> offsets, const double* y, const i64* lengths,
                   const i64* first_steps, const double* obs_cov, double* members, double* mean,
                   double* var, double* totals, const i64* taper_starts,
                   const i64* taper_observations, const double* root_weights, double inflation,
                   double* workspace, const double* params, i64 params_stride, const double* inputs,
                   i64 inputs_stride, u64 key, i64 first_series) {
  const Job job{sizes,        offsets,   y,        lengths, first_steps,  obs_cov,
                members,      mean,      var,      totals,  taper_starts, taper_observations,
                root_weights, inflation, workspace};
  const i64 series = blockIdx.x, count = job.size(kMembers);
  put(job, kAnomalies, members, STATES);
  for (i64 t = 0; t < lengths[series]; ++t) {
    const i64 step = first_steps[series] + t;
    [[maybe_unused]] const double time = step;
    [[maybe_unused]] const Named named{params + series * params_stride,
                                       inputs + series * inputs_stride + t * INPUTS};
    Block::each(count, 1, [&](int j, int) {
      [[maybe_unused]] const Column x{job.at(kAnomalies) + j, count};
      const Column seen{job.at(kPredicted) + j, count};
      OBSERVE
    });
    if (!analyse(job, t)) break;
    Block::each(count, 1, [&](int j, int) {
      const Column x{job.at(kAnomalies) + j, count};
#if NOISES
      const Stream stream{key, u32(j), u32(first_series + series)};
      double noise[2 * kPairs];
#pragma unroll(GENERAL ? 1 : kPairs)
      for (int k = 0; k < kPairs; ++k) {
        const double2 pair = normal_pair(stream, u32((STATES + 1) / 2 + step * kPairs + k));
        noise[2 * k] = pair.x, noise[2 * k + 1] = pair.y;
      }
#endif
      TRANSITION
    });
  }
  take_members(job);
}
