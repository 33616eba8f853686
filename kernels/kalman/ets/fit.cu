// The likelihood of any ETS model, a trial point to a thread: the twin of ets/cpu/fit.py.
#include "common/optimize.cuh"
#include "kalman/ets/tables.cuh"

using namespace ets;

// Goes from 0 at even numbers to 1 at odd ones, and is level at both.
__device__ double share(double coordinate) {
  const double x = fabs(coordinate - 2 * floor(coordinate / 2 + 0.5));
  return x * x * (3 - 2 * x);
}

// The first states are searched as offsets from their guesses, and the seasons keep their sum.
__device__ void build(double* model, const double* point, const double* candidate,
                      const double* guess, double spread, int period) {
  const auto at = [&](int column) {
    return candidate[column] >= 0 ? point[int(candidate[column])] : 0.0;
  };
  const double low = candidate[kMinAlpha], high = candidate[kMaxAlpha];
  const double alpha = model[kAlpha] = low + (high - low) * share(at(kAlpha));
  model[kBeta] = alpha * candidate[kMaxBetaShare] * share(at(kBeta));
  model[kGamma] = (1 - alpha) * share(at(kGamma));
  model[kPhi] = candidate[kPhi] >= 0 ? kMaxPhi - (kMaxPhi - kMinPhi) * share(at(kPhi)) : 1;
  const bool has_trend = candidate[kSlope] >= 0;
  const double slope = has_trend ? guess[kHeadSlope] : candidate[kDrift] * guess[kWholeSlope];
  model[kLevel] = guess[has_trend ? kHeadIntercept : kHeadMean] + spread * at(kLevel);
  model[kSlope] = slope + spread * at(kSlope);
  double* seasons = model + kSeasons;
  for (int j = 0; j < period; ++j) seasons[j] = guess[kIndices + j];
  for (int j = 0, first = candidate[kSeasons]; first >= 0 && j < period - 1; ++j)
    seasons[j] += spread * point[first + j], seasons[period - 1] -= spread * point[first + j];
}

// Puts the model in the units of y. Of `k` parameters, all but the variance cost it a degree of
// freedom.
__device__ void finish(double* report, int width, const double* facts, double k, double variance,
                       double value) {
  const double n = facts[kCount], unit = facts[kUnit];
  double* end = report + width;
  double sigma2 = n >= k ? variance * n / (n - k + 1) : report[kLevel] * report[kLevel];
  sigma2 *= end[kError] == kMultiplicative ? 1 : unit * unit;
  const int last_in_units = end[kSeason] == kMultiplicative ? kSeasons : width + kSigma2;
  for (int column = kLevel; column < last_in_units; ++column) report[column] *= unit;
  end[kSigma2] = sigma2, end[width + kSigma2] = 2 * sigma2 * sigma2 / n;
  const bool is_wild = end[kError] == kMultiplicative && variance > kMaxRelativeVariance;
  end[kAicc] = 2 * (k * n / fmax(n - k - 1, 1e-9) - value) + is_wild * kLastAicc;
}

__global__ void __launch_bounds__(optimize::kBlock, 6)
    fit_candidates(Longs<8> shape, const double* tables, const int* kinds,
                   const double* own_starts, double* optima, double* workspace, u32* taken,
                   const double* candidates, int choices, const double* all_values, int steps,
                   const double* all_facts, const double* guesses, int period) {
  const int width = kSeasons + period - kSigma2;
  optimize::maximize({shape, tables, kinds, own_starts, optima, workspace, taken},
                     [&](i64 problem, int purpose, double* point, double* model) -> double {
    if (purpose == optimize::kCheck) return 0;
    const i64 series = problem / choices;
    const double* candidate = candidates + problem % choices * kCandidateColumns;
    const double *values = all_values + series * steps, *facts = all_facts + series * kFacts;
    const double* guess = guesses + (3 * series + int(candidate[kSeasonKind])) * (kIndices + period);
    build(model, point, candidate, guess, facts[kSpread], period);
    model[width + kError] = candidate[kErrorKind], model[width + kSeason] = candidate[kSeasonKind];

    Smoother smoother(model, model + width);
    double seasons[SEARCH_REPORTED], squares = 0, scales = 1, exponent = 0;
    for (int j = 0; j < period; ++j) seasons[j] = model[kSeasons + j];
    for (int t = 0, phase = 0, span = facts[kSpan]; t < span; ++t) {
      const double y = values[t], mean = smoother.predict(seasons[phase]);
      if (!isnan(y)) {
        scales *= smoother.scale(mean, seasons[phase]);
        const double error = smoother.update(y, mean, seasons[phase]);
        squares += error * error;
      }
      if (++phase == period) phase = 0;
      if (t % 8 == 7) {
        int bits;
        scales = frexp(scales, &bits), exponent += bits;
      }
    }
    const double n = facts[kCount], variance = squares / n;
    const double value = -n / 2 * (log(kTwoPi * (variance + kVarianceFloor)) + 1) -
                         (log(fabs(scales)) + 0.6931471805599453 * exponent);
    if (purpose == optimize::kReport)
      finish(model, width, facts, candidate[kParameters], variance, value);
    return value;
  });
}
