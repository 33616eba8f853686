// Moments and tail counts of rows of replicates. The CPU's twins are documented.
#include "common/reduce.cuh"
#include "resample/description.cuh"
#include "resample/pilot.cuh"

constexpr double kEpsilon = 2.220446049250313e-16;

// A block takes a row.
__global__ void __launch_bounds__(512, 1)
    describe(const double* __restrict__ values, i64 size, const double* __restrict__ estimates,
             const double* __restrict__ roundings, double min_tie, double max_span,
             double* __restrict__ descriptions) {
  const double* row = values + blockIdx.x * size;
  const int lane = threadIdx.x % kWarp;
  const double estimate = estimates[blockIdx.x];
  const Pilot pilot(lane < size ? row[lane] : not_a_number());
  const int tenth = pilot.size / 10;
  const double middle = pilot.size ? pilot.at(pilot.size / 2) : isfinite(estimate) ? estimate : 0;
  double width = pilot.at(pilot.size - 1 - tenth) - pilot.at(tenth);
  if (!isfinite(width)) width = 0;
  const double rounding = roundings ? roundings[blockIdx.x] : 0;
  const double tie = (min_tie + rounding) * width / 2 + 4 * kEpsilon * fabs(estimate);

  for (double unit = 1;;) {
    i64 present = 0, halves_below = 0;
    double lowest = infinity(), highest = -infinity(), sum = 0, squares = 0, cubes = 0;
    const double scale = 1 / unit;
#pragma unroll 8
    for (i64 i = threadIdx.x; i < size; i += blockDim.x) {
      const double value = row[i], deviation = isnan(value) ? 0 : (value - middle) * scale;
      present += !isnan(value);
      halves_below += (value < estimate - tie) + (value <= estimate + tie);
      lowest = fmin(lowest, value), highest = fmax(highest, value);
      sum += deviation, squares += deviation * deviation;
      cubes += deviation * deviation * deviation;
    }
    lowest = -block_max(-lowest), highest = block_max(highest);
    const double span = highest - lowest;
    if (unit == 1 && span > 1e-308 && isfinite(span) && fmax(span, 1 / span) > max_span) {
      unit = span;
      continue;
    }
    const double count = block_sum(double(present)), below = block_sum(double(halves_below)) / 2;
    const double shift = block_sum(sum) / count;
    squares = block_sum(squares), cubes = block_sum(cubes);
    if (threadIdx.x > 0) return;
    cubes -= shift * (3 * squares - 2 * count * shift * shift);
    const double std = sqrt((squares - count * shift * shift) / (count - 1));
    reinterpret_cast<Description*>(descriptions)[blockIdx.x] = {
        count, size - count, lowest, highest, estimate, middle - estimate + unit * shift,
        span == infinity() ? span : unit * std, std > 0 ? cubes / (std * std * std) : std,
        below, middle, width};
    return;
  }
}

// The twin of `Tally`.
struct Tally {
  double observed, rounding, tie, at_most, at_least, missing;
};

// `blocks_per_row` blocks of PILOT threads share a row. If `is_first`, each finds the width of a
// tie for itself. The counts are whole numbers, so the order of their additions does not matter.
template <int PILOT>
__global__ void count_tails(const double* __restrict__ values, i64 size, int blocks_per_row,
                            bool is_absolute, double centre, bool is_first, double min_tie,
                            double* tallies) {
  __shared__ double distances[PILOT];
  const i64 number = blockIdx.x / blocks_per_row, share = blockIdx.x % blocks_per_row;
  const auto value_at = [&](i64 i) {
    const double value = values[number * size + i];
    return is_absolute ? fabs(value - centre) : value;
  };
  Tally& tally = reinterpret_cast<Tally*>(tallies)[number];
  const double observed = is_absolute ? fabs(tally.observed - centre) : tally.observed;

  double tie = is_first ? 0 : tally.tie;
  if (is_first) {
    const int pilot = min(size, i64(PILOT)), thread = threadIdx.x;
    double distance = thread < pilot ? fabs(value_at(thread) - observed) : 0;
    distances[thread] = distance = isfinite(distance) ? distance : 0;
    __syncthreads();
    int rank = 0;
    for (int i = 0; i < pilot; ++i)
      rank += distances[i] < distance || (distances[i] == distance && i < thread);
    const double median = block_max(rank == pilot / 2 ? distance : 0);
    const double scale = fmax(median, fmin(block_max(distance), 1.0));
    const double spread = fmin(sqrt(block_sum(distance * distance) / pilot), scale);
    tie = 100 * kEpsilon * fabs(observed) + min_tie * scale + tally.rounding * spread;
    if (!isfinite(tie)) tie = 0;
    if (share == 0 && thread == 0) tally.tie = tie;
  }

  u32 at_most = 0, at_least = 0, missing = 0;
#pragma unroll 4
  for (i64 i = share * PILOT + threadIdx.x; i < size; i += i64(blocks_per_row) * PILOT) {
    const double value = value_at(i);
    at_most += value <= observed + tie, at_least += value >= observed - tie;
    missing += isnan(value);
  }
  at_most = block_sum(at_most), at_least = block_sum(at_least), missing = block_sum(missing);
  if (threadIdx.x > 0) return;
  atomicAdd(&tally.at_most, double(at_most));
  atomicAdd(&tally.at_least, double(at_least));
  atomicAdd(&tally.missing, double(missing));
}
