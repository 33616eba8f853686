// A series' traits and first states, a series to a thread: the twin of ets/cpu/prepare.py.
#include "kalman/ets/tables.cuh"

using namespace ets;

constexpr int kMinHead = 10;

// Fills the facts, and the values with lines across their gaps. Returns the traits.
__device__ int describe(const double* y, int steps, double* values, double* facts, int& first) {
  int last = -1, count = 0, since_demand = 0, demands = 0;
  double low = infinity(), high = -infinity();
  for (int t = 0; t < steps; ++t) {
    if (isnan(y[t])) continue;
    if (!count++) first = t;
    last = t, low = fmin(low, y[t]), high = fmax(high, y[t]);
    demands += y[t] != 0;
    since_demand += demands > 0;
  }
  const double largest = fmax(-low, high), unit = largest > 0 ? largest : 1;
  double movement = 0;
  for (int t = 0, previous = 0; t <= last - first; ++t) {
    values[t] = y[first + t] / unit;
    if (!t || isnan(y[first + t])) continue;
    const double change = values[t] - values[previous];
    for (int gap = previous + 1; gap < t; ++gap)
      values[gap] = values[previous] + change * (gap - previous) / (t - previous);
    previous = t, movement += fabs(change);
  }
  facts[kSpan] = last + 1 - first, facts[kCount] = count, facts[kUnit] = unit;
  facts[kSpread] = movement / max(count - 1, 1);
  return kInfinite * (largest == infinity()) | kPositive * (low > 0) |
         (kConstant | kNaive) * (count > 1 && low == high) |
         (kTiny | kNaive) * (count <= kMaxTiny) | kGaps * (count <= last - first) |
         kIntermittent * (low == 0 && since_demand > kMinDemandInterval * demands);
}

// The autocorrelation at the period, over Bartlett's standard error.
__device__ double season_score(const double* values, int span, int period) {
  double mean = 0, variance = 0, squares = -1, correlation = 0;
  for (int t = 0; t < span; ++t) mean += values[t] / span;
  for (int lag = 0; lag <= period; ++lag) {
    double product = 0;
    for (int t = 0; t < span - lag; ++t) product += (values[t] - mean) * (values[t + lag] - mean);
    if (!lag) variance = product + kVarianceFloor;
    squares += 2 * correlation * correlation, correlation = product / variance;
  }
  return correlation * sqrt(span / fmax(squares, 1.0));
}

__device__ bool has_unseen_season(const double* given, int span, int period) {
  for (int first = 0; first < period; ++first) {
    int t = first;
    while (t < span && isnan(given[t])) t += period;
    if (t >= span) return true;
  }
  return false;
}

// Each season's mean difference from a centred moving average, and its mean ratio to it.
__device__ void decompose(const double* given, const double* values, int span, int period,
                          double* guesses) {
  double* none = guesses + kIndices;
  double *additive = none + kIndices + period, *multiplicative = additive + kIndices + period;
  const int half = period / 2;
  double differences = 0, ratios = 0;
  for (int j = 0; j < period; ++j) {
    double difference = 0, ratio = 0;
    int count = 0;
    for (int t = j; t < span - half; t += period) {
      if (t < half || isnan(given[t])) continue;
      double trend = period % 2 ? 0 : -(values[t - half] + values[t + half]) / 2;
      for (int near = t - half; near <= t + half; ++near) trend += values[near];
      difference += values[t] - trend / period, ratio += values[t] * period / trend, ++count;
    }
    none[j] = 0;
    differences += additive[j] = difference / max(count, 1);
    ratios += multiplicative[j] = count ? ratio / count : 1;
  }
  for (int j = 0; j < period; ++j)
    additive[j] -= differences / period, multiplicative[j] *= period / ratios;
}

// Least-squares lines through the start and the whole of the seasonally adjusted series.
__device__ void guess_trend(const double* values, int span, int period, double* guess, int season) {
  const int head = min(max(kMinHead, 2 * period), span);
  int count = 0;
  double time = 0, mean = 0, squares = 0, products = 0;
  guess[kHeadMean] = guess[kHeadIntercept] = guess[kHeadSlope] = 0;
  for (int t = 0; t < span; ++t) {
    if (!isnan(values[t])) {
      const double index = guess[kIndices + t % period], lead = t + 1 - time;
      const double adjusted = season == kMultiplicative ? values[t] / index : values[t] - index;
      ++count, time += lead / count, mean += (adjusted - mean) / count;
      squares += lead * (t + 1 - time), products += lead * (adjusted - mean);
    }
    if (t == head - 1) {
      const double slope = count > 1 ? products / squares : 0;
      guess[kHeadMean] = mean, guess[kHeadSlope] = slope;
      guess[kHeadIntercept] = mean - slope * time;
    }
  }
  guess[kWholeSlope] = count > 1 ? products / squares : 0;
}

__global__ void prepare_series(const double* y, i64 count, int steps, int period,
                               const double* candidates, int choices, double* values,
                               double* facts, double* guesses, int* kinds) {
  const i64 series = global_thread();
  if (series >= count) return;
  y += series * steps, values += series * steps, facts += series * kFacts;
  guesses += series * 3 * (kIndices + period), kinds += series * choices;

  int first = 0, traits = describe(y, steps, values, facts, first);
  const int span = facts[kSpan];
  const bool has_cycles = period > 1 && span >= 2 * period;
  const double score = has_cycles ? season_score(values, span, period) : 0;
  traits |= kFewCycles * (period > 1 && !has_cycles) | kHasSeason * (fabs(score) > kSeasonScore);
  if (score > kStrongSeasonScore) traits &= ~kIntermittent;
  traits |= kUnseenSeason * has_unseen_season(y + first, span, period);
  decompose(y + first, values, has_cycles ? span : 0, period, guesses);
  for (int t = 0; t < span; ++t)
    if (isnan(y[first + t])) values[t] = not_a_number();
  for (int season = 0; season < 3; ++season)
    guess_trend(values, span, period, guesses + season * (kIndices + period), season);
  facts[kFlags] = traits;
  for (int number = 0; number < choices; ++number) {
    const double* candidate = candidates + number * kCandidateColumns;
    const int needs = candidate[kNeeds], excludes = candidate[kExcludes];
    const bool suits = (traits & (needs | excludes)) == needs;
    kinds[number] = suits && facts[kCount] >= candidate[kMinObservations] ? number : -1;
  }
}
