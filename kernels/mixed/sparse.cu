#include "common/reduce.cuh"

// out[row] = weights[row] * (matrix x)[row], for the listed rows of a CSR matrix: TEAM lanes each.
template <int TEAM>
__global__ void multiply_rows(const int* __restrict__ rows, i64 count, const int* __restrict__ starts,
                              const int* __restrict__ columns, const double* __restrict__ values,
                              const double* __restrict__ x, bool is_weighted,
                              const double* __restrict__ weights, double* __restrict__ out) {
  if (global_thread() / TEAM >= count) return;
  const int row = rows[global_thread() / TEAM], lane = threadIdx.x % TEAM;
  double total = 0;
  for (i64 k = i64(starts[row]) + lane; k < starts[row + 1]; k += TEAM)
    total = fma(values[k], x[columns[k]], total);
  total = team_sum<TEAM>(total);
  if (lane == 0) out[row] = is_weighted ? weights[row] * total : total;
}
