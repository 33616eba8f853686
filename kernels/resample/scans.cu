// Walks over the distinct values of sorted data, with one sample (ours) against the others.
// A thread takes a replicate. arguments.py explains Scan and SortedPool.
#include "resample/tile.cuh"

enum Scan { kQuantile, kTrimmedMean, kWins, kLargestGap, kLogRank, kChiSquare, kPrecision };

// A number of observations: those in our sample, and those in any.
struct Count {
  double ours = 0, all = 0;
  __device__ void operator+=(const Count& other) { ours += other.ours, all += other.all; }
};

template <int KIND>
struct Walk {
  Count size, below;
  double start, length, total = 0, variance = 0;  // A window of ranks is averaged.

  __device__ Walk(const Count& size, double proportion) : size(size) {
    // A quantile's window lies across two ranks, and so interpolates between them.
    start = KIND == kQuantile ? proportion * (size.ours - 1) : floor(proportion * size.ours);
    length = KIND == kQuantile ? 1 : size.ours - 2 * start;
  }

  __device__ double inside(double rank) const { return min(max(rank - start, 0.0), length); }

  __device__ void pass(double value, const Count& here, const Count& events) {
    const Count so_far{below.ours + here.ours, below.all + here.all};
    if constexpr (KIND <= kTrimmedMean) {
      total += value * (inside(so_far.ours) - inside(below.ours));
    } else if constexpr (KIND == kWins) {
      total += here.ours * (below.all - below.ours + 0.5 * (here.all - here.ours));
    } else if constexpr (KIND == kLargestGap) {
      total = max(total, fabs(so_far.ours * size.all - so_far.all * size.ours));
    } else if constexpr (KIND == kLogRank) {  // Observed less expected, which is hypergeometric.
      const double at_risk = size.all - below.all;
      const double share = (size.ours - below.ours) / max(at_risk, 1.0);
      total += events.ours - events.all * share;
      variance += events.all * share * (1 - share) * (at_risk - events.all) / max(at_risk - 1, 1.0);
    } else if constexpr (KIND == kPrecision) {
      total += here.ours * (size.ours - below.ours) / max(size.all - below.all, 1.0);
    } else {
      const double expected = here.all * size.ours / size.all;
      if (expected > 0) total += (here.ours - expected) * (here.ours - expected) / expected;
    }
    below = so_far;
  }

  __device__ double result() const {
    return KIND > kTrimmedMean ? total : size.ours > 0 ? total / length : not_a_number();
  }
};

// Finds our size, the others' size, the sum and its variance, as (data sets, 4, replicates).
template <int KIND>
__global__ void scan(double proportion, const double* __restrict__ values,
                     const int* __restrict__ rows, const u8* __restrict__ origins, bool labelled,
                     i64 data_sets, i64 observations, int sample, const u8* __restrict__ cells,
                     i64 draw_sets, i64 units, i64 count, double* __restrict__ sums) {
  const i64 data_set = global_thread() / count, r = global_thread() % count;
  if (data_set >= data_sets) return;
  const Column<const u8> column{cells + first_cell(data_set % draw_sets, r, count, units)};
  const i64 begin = data_set * observations, end = begin + observations;
  const auto weights = [&](i64 i) {
    const int cell = column[rows[i]];
    return labelled ? Count{double((cell ^ origins[i]) == sample), 1}
                    : Count{double(origins[i] == sample ? cell : 0), double(cell)};
  };
  // A censored time is negative.
  const auto value_at = [&](i64 i) { return KIND == kLogRank ? fabs(values[i]) : values[i]; };

  Count size, here, events;
  for (i64 i = begin; i < end; ++i) size += weights(i);
  Walk<KIND> walk(size, proportion);
  for (i64 i = begin; i < end; ++i) {
    const Count weight = weights(i);
    here += weight;
    if (KIND == kLogRank && __double_as_longlong(values[i]) >= 0) events += weight;
    if (i + 1 < end && value_at(i + 1) == value_at(i)) continue;
    walk.pass(value_at(i), here, events);
    here = events = Count{};
  }
  double* out = sums + 4 * data_set * count + r;
  out[0] = size.ours, out[count] = size.all - size.ours;
  out[2 * count] = walk.result(), out[3 * count] = walk.variance;
}
