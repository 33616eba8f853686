#include "common/reduce.cuh"

// out[row] = weights[row] * (matrix x)[row], for the listed rows of a CSR matrix: TEAM lanes each.
// x and out have WIDTH columns, which a lane reads together.
template <int TEAM, int WIDTH>
__global__ void multiply_rows(const int* __restrict__ rows, i64 count, const int* __restrict__ starts,
                              const int* __restrict__ columns, const double* __restrict__ values,
                              const double* __restrict__ x, bool is_weighted,
                              const double* __restrict__ weights, double* __restrict__ out) {
  if (global_thread() / TEAM >= count) return;
  const int row = rows[global_thread() / TEAM], lane = threadIdx.x % TEAM;
  double totals[WIDTH] = {};
  for (i64 k = i64(starts[row]) + lane; k < starts[row + 1]; k += TEAM) {
    const double value = values[k];
    const double* entries = x + i64(columns[k]) * WIDTH;
#pragma unroll
    for (int rhs = 0; rhs < WIDTH; ++rhs) totals[rhs] = fma(value, entries[rhs], totals[rhs]);
  }
  const double weight = is_weighted ? weights[row] : 1.0;
#pragma unroll
  for (int rhs = 0; rhs < WIDTH; ++rhs) {
    const double total = team_sum<TEAM>(totals[rhs]);
    if (lane == rhs % TEAM) out[i64(row) * WIDTH + rhs] = weight * total;
  }
}
