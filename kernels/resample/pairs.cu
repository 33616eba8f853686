// Each of some orders of the samples, combined with each of some others.
#include "common/types.cuh"

constexpr int kThreads = 256;
constexpr int kSide = 16;                 // A block's threads form a square of this side.
constexpr int kCells = 4;                 // A thread keeps a square of sums of this side.
constexpr int kTile = kSide * kCells;     // The orders of each matrix that a block takes.
using Staged = double[kTile][kWarp + 1];  // Padded, so that a column lies in different banks.

// A symmetric matrix, as `Symmetric` in arguments.py describes it, and its orders.
struct Permuted {
  const double* table;
  bool is_factored;
  double quadratic, linear, constant;
  int width;
  const int* orders;
  int count, samples;

  __device__ double entry(i64 number, int i, int j) const {
    const int* order = orders + number * samples;
    const double* row = table + i64(order[i]) * width;
    double x = 0;
    if (is_factored) {
      const double* other = table + i64(order[j]) * width;
      for (int k = 0; k < width; ++k) x += row[k] * other[k];
    } else {
      x = row[order[j]];
    }
    return (quadratic * x + linear) * x + constant;
  }

  // A warp's lanes take neighbouring pairs, so they read a run of an order and one row of a table.
  __device__ void stage(int first, bool is_pair, int i, int j, Staged& staged) const {
#pragma unroll
    for (int step = 0; step < kTile; step += kThreads / kWarp) {
      const int k = step + threadIdx.x / kWarp;
      staged[k][threadIdx.x % kWarp] = is_pair && first + k < count ? entry(first + k, i, j) : 0;
    }
  }
};

// A tiled matrix product over one band of the pairs, whose factors are gathered as it goes.
__global__ void __launch_bounds__(kThreads)
    inner_products(const double* __restrict__ left_table, bool left_is_factored,
                   double left_quadratic, double left_linear, double left_constant, int left_width,
                   const int* __restrict__ left_orders, int rows,
                   const double* __restrict__ right_table, bool right_is_factored,
                   double right_quadratic, double right_linear, double right_constant,
                   int right_width, const int* __restrict__ right_orders, int columns, int samples,
                   double* __restrict__ sums) {
  __shared__ Staged lefts, rights;
  const Permuted left{left_table, left_is_factored, left_quadratic, left_linear, left_constant,
                      left_width, left_orders,      rows,           samples};
  const Permuted right{right_table, right_is_factored, right_quadratic, right_linear, right_constant,
                       right_width, right_orders,      columns,         samples};
  const int first_row = blockIdx.x * kTile, first_column = blockIdx.y * kTile;
  const int row = threadIdx.x / kSide, column = threadIdx.x % kSide;
  const bool has_cells = first_row + row < rows && first_column + column < columns;
  const i64 pairs = i64(samples) * (samples - 1) / 2, stop = pairs * (blockIdx.z + 1) / gridDim.z;

  double cells[kCells][kCells] = {};
  for (i64 start = pairs * blockIdx.z / gridDim.z; start < stop; start += kWarp) {
    // Pair i (i - 1) / 2 + j is (i, j). The square root is exact where a row begins.
    const i64 pair = start + threadIdx.x % kWarp;
    const int i = int((1 + sqrt(double(1 + 8 * pair))) / 2), j = int(pair - i64(i) * (i - 1) / 2);
    left.stage(first_row, pair < stop, i, j, lefts);
    right.stage(first_column, pair < stop, i, j, rights);
    __syncthreads();
    if (has_cells) {
#pragma unroll 4
      for (int k = 0; k < kWarp; ++k) {
        double x[kCells], y[kCells];
#pragma unroll
        for (int a = 0; a < kCells; ++a) {
          x[a] = lefts[row + a * kSide][k];
          y[a] = rights[column + a * kSide][k];
        }
#pragma unroll
        for (int a = 0; a < kCells; ++a)
#pragma unroll
          for (int b = 0; b < kCells; ++b) cells[a][b] += x[a] * y[b];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int a = 0; a < kCells; ++a)
#pragma unroll
    for (int b = 0; b < kCells; ++b) {
      const int s = first_row + row + a * kSide, t = first_column + column + b * kSide;
      if (s < rows && t < columns) sums[(i64(blockIdx.z) * rows + s) * columns + t] = cells[a][b];
    }
}

// A thread takes one order and one column, so that a warp reads a run of a row of `values`.
__global__ void between_groups(const int* __restrict__ orders, i64 rows, i64 samples,
                               const int* __restrict__ bounds, int groups,
                               const double* __restrict__ values, i64 columns,
                               double* __restrict__ squares) {
  const i64 cell = global_thread();
  if (cell >= rows * columns) return;
  const int* order = orders + cell / columns * samples;
  const double* column = values + cell % columns;
  double sum = 0;
  for (int group = 0; group < groups; ++group) {
    const int start = bounds[group], stop = bounds[group + 1];
    double total = 0;
#pragma unroll 8
    for (int position = start; position < stop; ++position) total += column[order[position] * columns];
    sum += total * total / (stop - start);
  }
  squares[cell] = sum;
}
