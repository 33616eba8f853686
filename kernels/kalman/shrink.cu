// The James-Stein filter, a series to a thread: the twin of
// gpustat/kalman/_kernels/cpu/shrinkage.py.
#include "kalman/views.cuh"

// `kinds` gives each row of y its index in the three arrays before it.
// `work` has 2 m + p values a series.
__global__ void shrink_series(const double* transitions, const double* drifts,
                              const double* offsets, const double* first_predictions,
                              const double* solvers, const double* informations,
                              const double* constants, const i64* kinds, Longs<8> strides,
                              const double* y, i64 count, i64 steps, int m, int p, double* work,
                              double* means, double* all_least_squares, double* weights) {
  const i64 series = global_thread();
  if (series >= count) return;
  const Timeline transition(transitions, strides.at, series), drift(drifts, strides.at + 2, series);
  const Timeline offset(offsets, strides.at + 4, series);
  const Column prediction{work + series, count}, difference = prediction.from(m);
  const Column values = difference.from(m);

  for (int i = 0; i < m; ++i) prediction[i] = first_predictions[series * strides.at[6] + i];
  for (i64 t = 0; t < steps; ++t) {
    const i64 row = series * steps + t, kind = kinds[row];
    const Column mean{means + row * m, 1}, least_squares{all_least_squares + row * m, 1};
    for (int k = 0; k < p; ++k) {
      const double value = y[row * p + k];
      values[k] = value == value ? value - offset[t][k] : 0;
    }
    for (int i = 0; i < m; ++i) {
      least_squares[i] = values.dot(solvers + (kind * m + i) * p, p);
      difference[i] = least_squares[i] - prediction[i];
    }
    double distance = 0;
    for (int i = 0; i < m; ++i)
      distance += difference[i] * difference.dot(informations + (kind * m + i) * m, m);
    // The estimate is the prediction or the observation alone if the other is missing.
    const bool is_observed = least_squares[0] == least_squares[0];
    const double weight =
        !is_observed ? 0 : distance > 0 ? fmax(0.0, 1 - constants[kind] / distance) : 1;
    for (int i = 0; i < m; ++i)
      mean[i] = !is_observed ? prediction[i]
                : weight < 1 ? fma(weight, difference[i], prediction[i])
                             : least_squares[i];
    weights[row] = weight;
    for (int i = 0; i < m; ++i) prediction[i] = drift[t][i] + mean.dot(transition[t] + i * m, m);
  }
}
