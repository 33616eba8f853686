// One series' particles, and the step that they are at.
#include "common/normals.cuh"
#include "common/reduce.cuh"
#include "kalman/particles/fields.cuh"
#include "kalman/particles/model.cuh"

// `weights` has the rows of the CPU's workspace, and then the cumulative weights.
struct Cloud {
  int particles, padded, slots, tile, tiles, steps, observed, levels, rows;
  bool is_auxiliary, smooths;
  u32 replicate;
  u64 key;
  const double *y, *inputs, *constants, *options, *saved;
  double *totals, *out, *end, *generations, *weights, *sums;
  int* ancestors;

  __device__ double* generation(int slot) const {
    return generations + i64(slot) * (kStates + 1) * padded;
  }
  __device__ double* row(double* matrix, int k) const { return matrix + i64(k) * padded; }
  __device__ double* cumulative() const { return row(weights, is_auxiliary ? 4 : 1); }
  __device__ double& sum(int field, int k) const { return sums[i64(field) * tiles + k]; }
  __device__ double* out_row(int k) const { return out + i64(k) * (1 + kStates * (2 + levels)); }
  __device__ Stream stream(u32 id) const { return {key, replicate, id}; }

  __device__ Known known(i64 first, int t) const {
    return {double(first + t), constants, inputs + i64(t + 1) * INPUTS, y + i64(max(t, 0)) * observed};
  }
  __device__ bool is_observed(int t) const {
    bool any = false;
    for (int k = 0; k < observed; ++k) any |= !isnan(y[i64(t) * observed + k]);
    return any;
  }
  __device__ void load(double* generation, int i, double* x) const {
#pragma unroll
    for (int k = 0; k < kStates; ++k) x[k] = row(generation, k)[i];
  }
  __device__ void store(double* generation, int i, const double* x) const {
#pragma unroll
    for (int k = 0; k < kStates; ++k) row(generation, k)[i] = x[k];
  }
};

struct Clock {
  i64 first;
  int length, step, t, slot;
  bool is_running, is_forward, looks_ahead;

  __device__ explicit Clock(const Cloud& c) : first(c.totals[kFirst]), length(c.totals[kLength]) {
    const int end = length * (1 + c.smooths);
    step = int(min(c.totals[kStep], double(end)));
    is_running = step < end, is_forward = step < length;
    t = is_forward ? step : 2 * length - 1 - step;
    slot = (t + 1) % c.slots;
    looks_ahead = c.is_auxiliary && step + 1 < length;
  }
};
