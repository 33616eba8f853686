// Reduces each response to what the likelihood needs, a warp to a response: see many/cpu.py.
#include "common/reduce.cuh"

constexpr double kRounding = 1e-28;  // As in many/tables.py.

__global__ void reduce_responses(const double* all_y, const double* all_fitted, i64 count,
                                 i64 records, const int* starts, const int* rows,
                                 const double* values, const double* weights, i64 columns,
                                 i64 freedom, double* products, double* scales, int* kinds) {
  const i64 response = global_thread() / kWarp;
  if (response >= count) return;
  const int lane = threadIdx.x % kWarp;
  const double *y = all_y + response * records, *fitted = all_fitted + response * records;
  double squares = 0, total = 0;
  for (i64 record = lane; record < records; record += kWarp) {
    const double residual = y[record] - fitted[record];
    squares += weights[record] * residual * residual;
    total += weights[record] * y[record] * y[record];
  }
  squares = team_sum<kWarp>(squares), total = team_sum<kWarp>(total);
  double scale = squares > kRounding * total ? sqrt(squares / freedom) : 0;
  if (!(total < infinity())) scale = not_a_number();
  if (lane == 0) scales[response] = scale, kinds[response] = scale > 0 ? 0 : -1;
  for (i64 column = lane; column < columns; column += kWarp) {
    double product = 0;
    for (int entry = starts[column]; entry < starts[column + 1]; ++entry)
      product += values[entry] * (y[rows[entry]] - fitted[rows[entry]]);
    products[response * columns + column] = product / scale;
  }
}
