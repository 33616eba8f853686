// What a Gibbs run keeps on the device. gpustat/mixed/_kernels/gibbs/state.py describes it.
#include "common/types.cuh"

enum { kSweep, kSettling, kBurnIn, kThin };
enum { kBegin, kPublish, kComplete, kDrawVariances, kDrawMoves };
enum { kHeld, kInverseWishart, kHalfT };

struct Component {
  i64 k, prior, matrix_at, first_effect, squares_at, stride, totals_at, first_pattern, end_pattern;
  double weight, dispersion;
};

struct Effect {
  i64 trait, block, is_shifted;
  double groups, prior_df, bartlett_df, rate, cut_shift;
};

struct Pattern {
  i64 records, component, observed;
};

__device__ inline bool is_settled(const i64* clock) { return clock[kSweep] > clock[kSettling]; }

// The number of the draw that this sweep gives, or a negative number if it is not kept.
__device__ inline i64 kept_draw(const i64* clock) {
  const i64 past = clock[kSweep] - clock[kBurnIn];
  return past % clock[kThin] == 0 ? past / clock[kThin] - 1 : -1;
}
