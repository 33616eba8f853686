// The columns and codes that the ETS kernels share: the twin of _kernels/ets/tables.py.
#include "common/types.cuh"

namespace ets {

enum Kind { kNone, kAdditive, kMultiplicative, kSeasonal };
enum Parameter { kAlpha, kBeta, kGamma, kPhi, kLevel, kSlope, kSeasons };
enum FromEnd { kSigma2 = -5, kError, kSeason, kTraits, kCandidate, kAicc = -1 };
enum Candidate {
  kErrorKind = 7, kSeasonKind, kMinAlpha, kMaxAlpha, kMaxBetaShare, kDrift, kParameters, kNeeds,
  kExcludes, kMinObservations, kCandidateColumns
};
enum Fact { kSpan, kCount, kUnit, kSpread, kFlags, kFacts };
enum Guess { kHeadMean, kHeadIntercept, kHeadSlope, kWholeSlope, kIndices };
enum Trait {
  kInfinite = 1, kPositive = 2, kConstant = 4, kTiny = 8, kNaive = 16, kIntermittent = 32,
  kGaps = 64, kFewCycles = 128, kHasSeason = 256, kUnseenSeason = 512
};

[[maybe_unused]] constexpr int kMaxTiny = 6;
[[maybe_unused]] constexpr double kMinPhi = 0.8, kMaxPhi = 0.98, kMinDemandInterval = 1.32,
                                  kSeasonScore = 1.645, kStrongSeasonScore = 3,
                                  kMaxRelativeVariance = 1, kLastAicc = 1e300,
                                  kVarianceFloor = 1e-24, kTwoPi = 6.283185307179586;

// The level and slope, and the recursion that the fit and the forecast share.
struct Smoother {
  double alpha, beta, gamma, phi, level, slope;
  int error_kind;
  bool is_product;

  // `end` is just past the model's row.
  __device__ Smoother(const double* model, const double* end)
      : alpha(model[kAlpha]), beta(model[kBeta]), gamma(model[kGamma]), phi(model[kPhi]),
        level(model[kLevel]), slope(model[kSlope]),
        error_kind(end[kError] == kAdditive         ? kAdditive
                   : end[kError] == kMultiplicative ? kMultiplicative
                                                    : kSeasonal),
        is_product(end[kSeason] == kMultiplicative) {}

  __device__ double predict(double season) {
    slope *= phi, level += slope;
    return is_product ? level * season : level + season;
  }

  __device__ double scale(double mean, double season) const {
    return error_kind == kAdditive ? 1 : error_kind == kMultiplicative ? mean : season;
  }

  // Returns the error over its scale.
  __device__ double update(double y, double mean, double& season) {
    const double error = y - mean;
    const double relative = is_product || error_kind == kMultiplicative ? error / mean : 0;
    const double shock = is_product ? relative * level : error;
    season += gamma * (is_product ? relative * season : error);
    level += alpha * shock, slope += beta * shock;
    return error_kind == kAdditive ? error : error_kind == kMultiplicative ? relative : shock;
  }
};

}  // namespace ets
