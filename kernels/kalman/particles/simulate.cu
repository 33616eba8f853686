// Draws from a model, a series to a thread: the twin of
// gpustat/kalman/_kernels/particles/cpu/simulation.py.
#include "common/normals.cuh"
#include "kalman/particles/model.cuh"

__global__ void simulate_paths(i64 count, i64 steps, i64 constant_rows, i64 input_rows, u32 first_series,
                               u64 key, const double* constants, const double* inputs, double* states,
                               double* y) {
  const i64 series = global_thread();
  if (series >= count) return;
  inputs += series % input_rows * steps * INPUTS;
  Known known{0, constants + series % constant_rows * CONSTANTS, inputs, nullptr};
  double x[kStates] = {}, noise[kShocks + ERRORS + 1];
  for (i64 t = 0; t < steps; ++t) {
#pragma unroll
    for (int k = 0; k < kShocks + ERRORS; k += 2) {
      const double2 pair = normal_pair({key, u32(first_series + series), u32(t)}, k / 2);
      noise[k] = pair.x, noise[k + 1] = pair.y;
    }
    if (t) move(x, noise, known, x);
    else start(noise, noise, known, x);
    known.time = t, known.inputs = inputs + t * INPUTS;
    observe(x, noise + kShocks, known, y + (series * steps + t) * ERRORS);
#pragma unroll
    for (int k = 0; k < kStates; ++k) states[(series * steps + t) * kStates + k] = x[k];
  }
}
