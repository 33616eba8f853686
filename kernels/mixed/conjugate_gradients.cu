// The vector steps of conjugate gradients. Scalars are read from device memory, so that the host
// never has to wait for one.
#include "common/reduce.cuh"

// Each block's share of a . b.
__global__ void partial_dot(i64 count, const double* __restrict__ a, const double* __restrict__ b,
                            double* __restrict__ partial) {
  double total = 0;
  for (i64 i = global_thread(); i < count; i += grid_threads()) total = fma(a[i], b[i], total);
  total = block_sum(total);
  if (threadIdx.x == 0) partial[blockIdx.x] = total;
}

// Moves x to the minimum along the direction, unless the goal is met, and rescales the residual.
__global__ void take_step(i64 count, const double* __restrict__ norm,
                          const double* __restrict__ curvature, double goal,
                          const double* __restrict__ direction, const double* __restrict__ image,
                          const double* __restrict__ jacobi, double* __restrict__ x,
                          double* __restrict__ residual, double* __restrict__ scaled) {
  const i64 i = global_thread();
  if (i >= count) return;
  const double length = *norm > goal && *curvature > 0 ? *norm / *curvature : 0;
  x[i] += length * direction[i];
  residual[i] -= length * image[i];
  scaled[i] = jacobi[i] * residual[i];
}

// Makes the next direction, conjugate to the last.
__global__ void turn(i64 count, const double* __restrict__ norm, const double* __restrict__ previous,
                     const double* __restrict__ scaled, double* __restrict__ direction) {
  const i64 i = global_thread();
  if (i < count) direction[i] = scaled[i] + (*previous > 0 ? *norm / *previous : 0) * direction[i];
}
