// Hyndman and Khandakar's choices, a series to a thread: the twin of _kernels/arima/choice.py.
#include "kalman/arima/polynomials.cuh"

using namespace arima;

constexpr double kStrongSeason = 0.64, kKpssCritical = 0.463, kMinRoot = 1.01;
constexpr int kSeasonalSpan = 11, kBackfits = 3, kMaxDifferences = 2;

__device__ int difference(double* values, int length, int lag) {
  for (int t = 0; t < length - lag; ++t) values[t] = values[t + lag] - values[t];
  return length - lag;
}

// Smooth `values - other` at first, first + stride, ... with tricube weights.
__device__ void loess(double* fitted, const double* values, const double* other, int first, int stride,
                      int stop, int span, bool slope) {
  const int count = (stop - first + stride - 1) / stride;
  for (int i = 0; i < count; ++i) {
    const int low = max(min(i - span / 2, count - span), 0), high = min(low + span, count);
    const double reach = max(i - low, high - 1 - i) + max(span - count, 0) / 2;
    double total = 0, lags = 0, squares = 0, level = 0, products = 0;
    for (int j = low; j < high; ++j) {
      const double value = values[first + j * stride] - other[first + j * stride];
      if (is_nan(value)) continue;
      const double lag = (j - i) / reach, root = 1 - fabs(lag) * lag * lag, weight = root * root * root;
      total += weight, level += weight * value, products += weight * lag * value;
      lags += weight * lag, squares += weight * lag * lag;
    }
    const double spread = total * squares - lags * lags;
    const bool is_sloped = slope && spread > 1e-6 * total * total;
    fitted[first + i * stride] = is_sloped ? (squares * level - lags * products) / spread : level / total;
  }
}

struct Spread {
  double variance;
  int count;  // Of the values that are not NaN.
};

// Subtract the mean.
__device__ Spread centre(double* values, int length) {
  double total = 0, squares = 0;
  int count = 0;
  for (int t = 0; t < length; ++t)
    if (!is_nan(values[t])) total += values[t], ++count;
  for (int t = 0; t < length; ++t)
    if (!is_nan(values[t] -= total / count)) squares += values[t] * values[t];
  return {squares / count, count};
}

// Fit a trend and a slowly changing season in turn, with the spans of STL.
__device__ bool is_seasonal(double* values, int length, int period, double resolution) {
  for (int phase = 0; phase < period; ++phase) {
    int t = phase;
    while (t < length && is_nan(values[t])) t += period;
    if (t >= length) return false;  // A step of the season that is never seen has no seasonal difference.
  }
  double *trend = values + length, *season = trend + length;
  const int trend_span = int(ceil(1.5 * period / (1 - 1.5 / kSeasonalSpan))) | 1;
  for (int t = 0; t < length; ++t) season[t] = 0;
  for (int backfit = 0; backfit < kBackfits; ++backfit) {
    loess(trend, values, season, 0, 1, length, trend_span, true);
    for (int phase = 0; phase < period; ++phase)
      loess(season, values, trend, phase, period, length, kSeasonalSpan, false);
  }
  loess(trend, values, season, 0, 1, length, trend_span, true);
  for (int t = 0; t < length; ++t) trend[t] = values[t] - trend[t], season[t] = trend[t] - season[t];
  const double detrended = centre(trend, length).variance, remainder = centre(season, length).variance;
  return detrended > resolution && remainder < (1 - kStrongSeason) * detrended;
}

// The KPSS test, with Bartlett's weights for the long-run variance.
__device__ bool has_unit_root(double* values, int length, double resolution) {
  const auto [variance, count] = centre(values, length);
  const int lags = 3 * sqrt(double(count)) / 13;
  double partial = 0, squares = 0, long_run = variance;
  for (int t = 0; t < length; ++t) {
    if (is_nan(values[t])) continue;
    partial += values[t], squares += partial * partial;
    for (int lag = 1; lag <= min(lags, t); ++lag)
      if (!is_nan(values[t - lag])) long_run += 2 * (1 - lag / (lags + 1.0)) * values[t] * values[t - lag] / count;
  }
  return variance > resolution && squares > kKpssCritical * count * count * long_run;
}

__global__ void choose_differences(const double* table, Longs<3> table_shape, const u8* gaps, int steps,
                                   const double* all_facts, int period, const i64* all_orders,
                                   int candidates, double* work, i64* forms, int* kinds) {
  const i64 series = global_thread(), count = table_shape.at[0];
  if (series >= count) return;
  const double* facts = all_facts + series * kFacts;
  const double* residuals = table + series * table_shape.at[1] * table_shape.at[2];
  const double resolution = facts[kResolution], observed = facts[kInformative];
  double* values = work + 3 * series * steps;
  int length = facts[kLength];
  for (int t = 0; t < length; ++t) values[t] = gaps[series * steps + t] ? not_a_number() : residuals[t];

  const int seasonal_d = period > 1 && observed > 2 * period && is_seasonal(values, length, period, resolution);
  if (seasonal_d) length = difference(values, length, period);
  int d = observed <= facts[kColumns];  // Too short for a mean must not mean 0.
  for (; d < kMaxDifferences && has_unit_root(values, length, resolution); ++d)
    length = difference(values, length, 1);
  for (int variant = 0; variant < 2; ++variant) {
    i64* form = forms + 3 * (variant * count + series);
    form[0] = d, form[1] = seasonal_d, form[2] = variant;
  }

  for (int kind = 0; kind < candidates; ++kind) {
    const i64* orders = all_orders + kind * (kBlocks + 1);
    const i64 reach = max(max(orders[0], orders[1]), period * max(orders[2], orders[3]));
    const bool is_allowed = 3 * reach <= observed && !(orders[kVariant] && d + seasonal_d > 1);
    kinds[kind * count + series] = is_allowed ? kind : -1;
  }
}

// A row of `optima` is as `Optima` has it. The last that is reported is the observations.
__global__ void choose_orders(const double* optima, int columns, const i64* all_orders, int candidates,
                              Longs<8> sizes, int regressors, int* kinds, double* warm, int width) {
  constexpr int kFigures = 4;
  const i64 series = global_thread(), count = sizes.at[0];
  if (series >= count) return;
  double min_criterion = infinity();
  double* work = warm + series * width;
  int best = 0;
  for (int kind = 0; kind < candidates; ++kind) {
    const double *optimum = optima + (kind * count + series) * columns, *coefficients = optimum + kFigures;
    const i64* orders = all_orders + kind * (kBlocks + 1);
    const int terms = orders[0] + orders[1] + orders[2] + orders[3];
    const double parameters = terms + orders[kVariant] + regressors + 1;
    const double observations = coefficients[(columns - kFigures - width) / 2 - 1];
    const double df = observations - parameters - 1;
    const double criterion =
        optimum[0] == fit_status::kExact ? -infinity() : parameters * observations / fmax(df, 1.0) - optimum[1];
    bool is_better = criterion < min_criterion && (df > 0 || !terms);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      for (int j = 0; j < orders[block]; ++j) work[j] = block % 2 ? coefficients[j] : -coefficients[j];
      const double radius = block > 1 ? pow(kMinRoot, double(sizes.at[1])) : kMinRoot;
      is_better = is_better && has_roots_beyond(radius, work, orders[block], work);
      coefficients += sizes.at[2 + block];
    }
    if (is_better) min_criterion = criterion, best = kind;
  }
  kinds[series] = best;
  for (int i = 0; i < width; ++i) work[i] = optima[(best * count + series + 1) * columns - width + i];
}
