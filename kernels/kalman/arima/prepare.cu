// Makes a row of a sample in each thread: the twin of gpustat/kalman/_kernels/arima/prepare.py.
#include "kalman/arima/sample.cuh"

using namespace arima;

struct Span {
  int first, count;
};

// Fill in what follows from y alone. Returns the part of it that is observed.
__device__ Span survey(const double* values, int steps, int lags, u8* gaps, double* facts) {
  int first = 0, stop = 0, observed = 0;
  double largest = 0;
  for (int t = 0; t < steps; ++t) {
    gaps[t] = 0;
    if (is_nan(values[t])) continue;
    first = observed++ ? first : t, stop = t + 1, largest = fmax(largest, fabs(values[t]));
  }
  for (int fact = 0; fact < kFacts; ++fact) facts[fact] = 0;
  const double rounding = fit_status::kRounding * largest;
  facts[kInformative] = max(observed - lags, 0);
  facts[kResolution] = rounding * rounding;
  if (largest == infinity() || observed <= lags) {
    facts[kStatus] = largest == infinity() ? fit_status::kNotFinite : fit_status::kTooShort;
    return {0, 0};
  }
  facts[kLength] = stop - first - lags;
  for (int t = 0; t < stop - first && observed < stop - first; ++t) {
    if (!is_nan(values[first + t])) continue;
    if (t < lags) facts[kDummies] += 1;
    else facts[kHasGaps] = gaps[t - lags] = 1;
  }
  return {first, stop - first};
}

__device__ void carry(double* column, const double* source, i64 stride, const double* values, int count) {
  double latest = 0;
  for (int t = 0; t < count; ++t) column[t] = latest = is_nan(values[t]) ? latest : source[t * stride];
}

// The series whose differences are all 1.
__device__ void drift(double* column, int count, const i64* form, int period) {
  for (int t = 0; t < count; ++t) column[t] = 1;
  for (int done = 0; done < form[0] + form[1]; ++done)
    for (int lag = done < form[0] ? 1 : period, t = lag; t < count; ++t) column[t] += column[t - lag];
}

__device__ void difference(double* column, int count, const i64* form, int period) {
  for (int done = 0; done < form[0] + form[1]; ++done) {
    const int lag = done < form[0] ? 1 : period;
    for (int t = 0; t < count; ++t) column[t] = t + lag < count ? column[t + lag] - column[t] : 0;
    count -= lag;
  }
}

__device__ double dot(const double* first, const double* second, int length) {
  double total = 0;
  for (int t = 0; t < length; ++t) total += first[t] * second[t];
  return total;
}

// Modified Gram-Schmidt, which takes y last.
__device__ void orthogonalize(double* table, int columns, i64 width, int length, double* facts) {
  for (int c = 1; c <= columns && columns > 1; ++c) {
    double* column = table + c % columns * width;
    const double before = dot(column, column, length);
    for (int earlier = 1; earlier < c; ++earlier) {
      const double *axis = table + earlier * width, weight = dot(axis, column, length);
      for (int t = 0; t < width; ++t) column[t] -= weight * axis[t];
    }
    if (c == columns) return;
    const double squares = dot(column, column, length), norm = sqrt(squares);
    if (!(squares > kMinNorm * kMinNorm * before)) {
      facts[kStatus] = fit_status::kCollinear;
      return;
    }
    if (c <= facts[kDummies]) facts[kLogNorms] += log(squares);
    for (int t = 0; t < width; ++t) column[t] /= norm;
  }
}

// The shapes are those of y, x, `forms` and the table.
__global__ void prepare(const double* y, Longs<2> y_shape, const double* x, Longs<3> x_shape,
                        const i64* forms, i64 form_count, int period, double* tables,
                        Longs<3> table_shape, u8* gaps, double* all_facts) {
  const i64 row = global_thread(), capacity = table_shape.at[1], width = table_shape.at[2];
  if (row >= table_shape.at[0]) return;
  const i64 series = row % y_shape.at[0], *form = forms + 3 * (row % form_count);
  const int steps = y_shape.at[1], regressors = x_shape.at[2], lags = form[0] + form[1] * period;
  double *table = tables + row * capacity * width, *facts = all_facts + row * kFacts;
  const auto [first, count] = survey(y + series * steps, steps, lags, gaps + row * steps, facts);
  const int dummies = facts[kDummies], columns = 1 + dummies + form[2] + regressors;
  facts[kColumns] = columns, facts[kDifferences] = form[0], facts[kSeasonalDifferences] = form[1];
  for (i64 i = 0; i < capacity * width; ++i) table[i] = 0;
  if (facts[kStatus] || columns > capacity) return;

  const double* values = y + series * steps + first;
  const i64 inputs = (series % x_shape.at[0] * x_shape.at[1] + first) * regressors;
  for (int c = 0, gap = 0; c < columns; ++c) {
    double* column = table + c * width;
    const int regressor = c - (columns - regressors);
    if (c == 0) {
      carry(column, values, 1, values, count);
    } else if (c <= dummies) {
      while (!is_nan(values[++gap])) {}
      column[gap] = 1;
    } else if (regressor >= 0) {
      carry(column, x + inputs + regressor, regressors, values, count);
    } else {
      drift(column, count, form, period);
      carry(column, column, 1, values, count);
    }
    const double rounding =
        regressor >= 0 ? fit_status::kRounding * fit_status::kRounding * dot(column, column, count) : 0;
    difference(column, count, form, period);
    if (rounding && dot(column, column, count) <= rounding) facts[kStatus] = fit_status::kCollinear;
    if (c > dummies) column[width - columns + c] = 1;
  }
  orthogonalize(table, columns, width, count - lags, facts);
}
