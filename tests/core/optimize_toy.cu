// The twin of `toy` in test_optimize.py.
#include "common/optimize.cuh"

__global__ void __launch_bounds__(optimize::kBlock)
    toy(Longs<8> shape, const double* tables, const int* kinds, const double* own_starts,
        double* optima, double* workspace, u32* taken, const double* centres, int width) {
  optimize::maximize({shape, tables, kinds, own_starts, optima, workspace, taken},
                     [&](i64 problem, int purpose, double* point, double* report) {
    const double* centre = centres + problem * width;
    double value = 0, previous = 0;
    for (int i = 0; i < width; ++i) {
      report[i] = i ? point[i] : point[i] * point[i];
      const double error = report[i] - centre[i];
      value -= 8 * (error - previous) * (error - previous) + error * error * error * error;
      previous = error;
    }
    return purpose == optimize::kCheck ? (centre[0] == centre[0] ? 0.0 : 7.0) : value;
  });
}
