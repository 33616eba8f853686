// The arrays that ARIMA's kernels share: the twin of gpustat/kalman/_kernels/arima/sample.py.
#include "common/types.cuh"
#include "kalman/statuses.cuh"

namespace arima {

enum Fact {
  kStatus, kLength, kInformative, kDummies, kHasGaps, kColumns, kLogNorms, kResolution,
  kDifferences, kSeasonalDifferences, kFacts
};
[[maybe_unused]] constexpr int kBlocks = 4, kVariant = 4;
[[maybe_unused]] constexpr double kMaxPartial = 1 - 1e-8, kMaxVariance = 1e11, kNegligible = 1e-9,
                                  kMinNorm = 1e-10, kMinPivot = 1e-13;

__device__ inline bool is_nan(double value) { return value != value; }

}  // namespace arima
