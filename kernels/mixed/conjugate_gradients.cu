// The vector steps of conjugate gradients, for `count` values in WIDTH columns, each a problem of
// its own. Scalars are read from device memory, so that the host never has to wait for one.
#include "common/reduce.cuh"

// Each block's share of a . b, by column. WIDTH divides the block, so a thread keeps its column.
template <int WIDTH>
__global__ void partial_dot(i64 count, const double* __restrict__ a, const double* __restrict__ b,
                            double* __restrict__ partial) {
  double sum = 0;
  for (i64 i = global_thread(); i < count; i += grid_threads()) sum = fma(a[i], b[i], sum);
  for (int column = 0; column < WIDTH; ++column) {
    const double total = block_sum(threadIdx.x % WIDTH == column ? sum : 0.0);
    if (threadIdx.x == 0) partial[blockIdx.x * WIDTH + column] = total;
  }
}

// Moves x to the minimum along the direction, unless the goal is met, and rescales the residual.
template <int WIDTH>
__global__ void take_step(i64 count, const double* __restrict__ norms,
                          const double* __restrict__ curvatures, const double* __restrict__ goals,
                          const double* __restrict__ direction, const double* __restrict__ product,
                          const double* __restrict__ jacobi, double* __restrict__ x,
                          double* __restrict__ residual, double* __restrict__ scaled) {
  const i64 i = global_thread();
  if (i >= count) return;
  const double norm = norms[i % WIDTH], curvature = curvatures[i % WIDTH];
  const double length = norm > goals[i % WIDTH] && curvature > 0 ? norm / curvature : 0;
  x[i] += length * direction[i];
  residual[i] -= length * product[i];
  scaled[i] = jacobi[i / WIDTH] * residual[i];
}

// Makes the next direction, conjugate to the last.
template <int WIDTH>
__global__ void update_direction(i64 count, const double* __restrict__ norms,
                                 const double* __restrict__ previous,
                                 const double* __restrict__ scaled, double* __restrict__ direction) {
  const i64 i = global_thread();
  if (i >= count) return;
  const double beta = previous[i % WIDTH] > 0 ? norms[i % WIDTH] / previous[i % WIDTH] : 0;
  direction[i] = scaled[i] + beta * direction[i];
}
