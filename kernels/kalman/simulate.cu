// Draws from a model, a series to a thread: the twin of gpustat/kalman/_kernels/cpu/simulation.py.
#include "common/normals.cuh"
#include "kalman/views.cuh"

// The noises and first covariances are square roots. `work` has 3 m + p + 1 values a series.
__global__ void simulate_series(const double* transitions, const double* designs,
                                const double* noises, const double* obs_vars, const double* drifts,
                                const double* offsets, const double* first_means,
                                const double* first_covs, Longs<16> strides, i64 count, i64 steps,
                                int m, int reported, int p, u32 first_replicate, u64 key,
                                double* work, double* states, double* y) {
  const i64 series = global_thread();
  if (series >= count) return;
  const Timeline transition(transitions, strides.at, series);
  const Timeline design(designs, strides.at + 2, series);
  const Timeline noise(noises, strides.at + 4, series), obs_var(obs_vars, strides.at + 6, series);
  const Timeline drift(drifts, strides.at + 8, series), offset(offsets, strides.at + 10, series);
  const Column expected{work + series, count}, state = expected.from(m), draws = state.from(m);
  double *state_out = states + series * steps * reported, *y_out = y + series * steps * p;

  for (int i = 0; i < m; ++i) expected[i] = first_means[series * strides.at[12] + i];
  for (i64 t = 0; t < steps; ++t) {
    const Stream stream{key, u32(first_replicate + series), u32(t)};
    for (int j = 0; j < m + p; j += 2) {
      const double2 pair = normal_pair(stream, j / 2);
      draws[j] = pair.x, draws[j + 1] = pair.y;
    }
    const double* root = t ? noise[t - 1] : first_covs + series * strides.at[14];
    for (int i = 0; i < m; ++i) state[i] = expected[i] + draws.dot(root + i * m, m);
    for (int i = 0; i < reported; ++i) state_out[t * reported + i] = state[i];
    for (int k = 0; k < p; ++k)
      y_out[t * p + k] =
          offset[t][k] + fma(sqrt(obs_var[t][k]), draws[m + k], state.dot(design[t] + k * m, m));
    for (int i = 0; i < m; ++i) expected[i] = drift[t][i] + state.dot(transition[t] + i * m, m);
  }
}
