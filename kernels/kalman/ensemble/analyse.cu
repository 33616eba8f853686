// One update of ensembles that the user steps: the twin of `_analyse_given` in
// gpustat/kalman/_kernels/ensemble/cpu.py.
#include "kalman/ensemble/analysis.cuh"

__global__ void __launch_bounds__(THREADS, 2)
    analyse_given(Longs<8> sizes, Longs<19> offsets, const double* y, const i64* lengths,
                  const i64* first_steps, const double* obs_cov, double* members, double* mean,
                  double* var, double* totals, const i64* taper_starts,
                  const i64* taper_observations, const double* root_weights, double inflation,
                  double* workspace, const double* predicted, i64 t) {
  const Job job{sizes,        offsets,   y,        lengths, first_steps,  obs_cov,
                members,      mean,      var,      totals,  taper_starts, taper_observations,
                root_weights, inflation, workspace};
  if (t >= lengths[blockIdx.x] || totals[2 * blockIdx.x + 1] != double(kOk)) return;
  put(job, kAnomalies, members, job.size(kStates));
  put(job, kPredicted, predicted, job.size(kObserved));
  analyse(job, t);
  take_members(job);
}
