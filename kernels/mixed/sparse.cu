// Steps that compute each level on its own. A vector has k effects a level, and `width` columns.
#include "common/reduce.cuh"

constexpr int kThreads = 256;

// out[i] (+)= scales[i] matrices[index[i]] (rhs[i] + diag(diagonal) (sparse x)[i]), less what is null.
struct Product {
  double* out;
  int k, width;
  bool add;
  const double* matrices;
  const int* index;
  const double* scales;
  bool has_matrix_each;
  const double *rhs, *diagonal, *x;
  const int *starts, *columns;
  const double* values;
  bool is_by_effect;

  // A team shares one column of one level. The thread that leads it writes the results.
  template <int TEAM>
  __device__ void level(i64 i, int column) const {
    const int lane = threadIdx.x % TEAM;
    const i64 first = i * k * width + column;
    for (int b = 0; b < k; ++b) {
      double total = 0;
      if (starts) {
        const i64 row = is_by_effect ? i * k + b : i, stride = is_by_effect ? width : k * width;
        const double* source = x + (is_by_effect ? 0 : b * width) + column;
        const i64 stop = starts[row + 1];
#pragma unroll 2
        for (i64 entry = i64(starts[row]) + lane; entry < stop; entry += TEAM)
          total = fma(values[entry], source[columns[entry] * stride], total);
        if constexpr (TEAM == kThreads) total = block_sum(total);
        else total = team_sum<TEAM>(total);
      }
      if (lane != 0) continue;
      if (diagonal) total *= diagonal[b];
      if (rhs) total += rhs[first + b * width];
      if (scales) total *= scales[i];
      if (!matrices) {
        out[first + b * width] = add ? out[first + b * width] + total : total;
        continue;
      }
      const double* matrix = matrices + (index ? index[i] : has_matrix_each ? i : 0) * k * k;
      for (int a = 0; a < k; ++a)
        out[first + a * width] = fma(matrix[a * k + b], total, add || b ? out[first + a * width] : 0.0);
    }
  }

  // The listed levels. `taken` counts the threads that earlier lists have kept busy.
  template <int TEAM>
  __device__ void levels(const int* order, i64 first, i64 stop, i64& taken) const {
    const i64 threads = grid_threads(), tasks = (stop - first) * width;
    if (tasks == 0) return;
    const i64 thread = global_thread() - taken % threads;
    for (i64 task = (thread < 0 ? thread + threads : thread) / TEAM; task < tasks; task += threads / TEAM)
      level<TEAM>(order ? order[first + task / width] : task / width, task % width);
    taken += tasks * TEAM;
  }
};

// `order` lists each stage's long, middling and short rows, between `bounds`. Several stages need a
// grid of one block. x may be `out`, of which a stage reads only what earlier ones have written.
__global__ void __launch_bounds__(kThreads)
    multiply_rows(double* out, i64 count, int k, int width, bool add, const double* matrices,
                  const int* index, const double* scales, bool has_matrix_each, const double* rhs,
                  const double* diagonal, const double* x, const int* order, const int* bounds,
                  const int* starts, const int* columns, const double* values, bool is_by_effect,
                  int first_stage, int stop_stage) {
  const Product product{out, k,        width, add,    matrices, index,  scales,      has_matrix_each,
                        rhs, diagonal, x,     starts, columns,  values, is_by_effect};
  for (int stage = first_stage; stage < stop_stage; ++stage) {
    if (stage > first_stage) __syncthreads();
    i64 taken = 0, first = 0, stop = count;
    if (bounds) {
      const int* of_stage = bounds + 3 * i64(stage);
      product.levels<kThreads>(order, of_stage[0], of_stage[1], taken);
      product.levels<kWarp>(order, of_stage[1], of_stage[2], taken);
      first = of_stage[2], stop = of_stage[3];
    }
    product.levels<1>(order, first, stop, taken);
  }
}

// Inverts each blocks[i] + weights[i] diag(precisions) by Gauss-Jordan, but for axes without a
// precision or a pivot. `passed` gets what an animal tells its parents.
__global__ void invert_blocks(i64 count, int k, const double* __restrict__ blocks,
                              double* __restrict__ inverses, const double* __restrict__ precisions,
                              const double* __restrict__ weights, const int* __restrict__ levels,
                              double* __restrict__ passed, double passed_share) {
  if (global_thread() >= count) return;
  const i64 i = levels ? levels[global_thread()] : global_thread();
  const double weight = weights ? weights[i] : 0;
  double* inverse = inverses + i * k * k;
  for (int entry = 0; entry < k * k; ++entry) inverse[entry] = blocks[i * k * k + entry];
  for (int j = 0; j < k; ++j) {
    double pivot = inverse[j * k + j];
    if (precisions) pivot = precisions[j] > 0 ? pivot + weight * precisions[j] : 0;
    pivot = pivot > 0 ? 1 / pivot : 0, inverse[j * k + j] = 1;
    for (int b = 0; b < k; ++b) inverse[j * k + b] *= pivot;
    for (int a = 0; a < k; ++a) {
      if (a == j) continue;
      const double multiple = inverse[a * k + j];
      inverse[a * k + j] = 0;
      for (int b = 0; b < k; ++b) inverse[a * k + b] -= multiple * inverse[j * k + b];
    }
  }
  if (!passed) return;
  for (int a = 0; a < k; ++a)
    for (int b = 0; b < k; ++b)
      passed[(i * k + a) * k + b] =
          passed_share * precisions[a] * ((a == b) - inverse[a * k + b] * weight * precisions[b]);
}
