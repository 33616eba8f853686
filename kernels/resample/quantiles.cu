// Quantiles of resamples of single observations.
#include "common/reduce.cuh"
#include "resample/team_draws.cuh"

// Sorts short rows in one launch: a thread counts the values that belong before its own.
__global__ void rank_values(const double* __restrict__ values, i64 rows, u32 size,
                            double* __restrict__ ordered, u32* __restrict__ ranks) {
  const i64 top = global_thread() / size * size;
  if (top >= rows * size) return;
  const u32 position = global_thread() - top;
  const double value = values[top + position];
  u32 rank = 0;
#pragma unroll 8
  for (u32 i = 0; i < size; ++i) {
    const double other = values[top + i];
    rank += other < value || (other == value && i < position);
  }
  ranks[top + position] = rank, ordered[top + rank] = value;
}

constexpr int kBinBits = 10, kBins = 1 << kBinBits;

// A warp's histogram of a resample's ranks from `low` on, in bins of 2^shift ranks.
struct Histogram {
  u32* bins;
  u32 low, shift, before;  // `before` draws have ranks below `low`.

  // Draws the resample afresh, and returns how many of its ranks lie below the histogram's end.
  __device__ u32 fill(const Stream& stream, const u32* ranks, u32 size, u32 per_word) {
    __syncwarp();
    for (int bin = threadIdx.x % kWarp; bin < kBins; bin += kWarp) bins[bin] = 0;
    __syncwarp();
    u32 inside = 0;
    for_each_draw<kWarp>(stream, size, per_word, [&](u32 index) {
      const u32 rank = ranks[index], bin = (rank - low) >> shift;
      if (rank >= low && bin < kBins) atomicAdd(bins + bin, 1u), ++inside;
    });
    __syncwarp();
    return before + team_sum<kWarp>(inside);
  }

  // The first rank of the bin that holds the order statistic; `below` draws lie in earlier bins.
  __device__ u32 find(u32 order, u32& below) const {
    const int lane = threadIdx.x % kWarp;
    below = before;
    for (u32 first_bin = 0;; first_bin += kWarp) {
      const u32 in_bin = bins[first_bin + lane];
      u32 running = in_bin;
#pragma unroll
      for (int step = 1; step < kWarp; step *= 2) {
        const u32 earlier = __shfl_up_sync(kWholeWarp, running, step);
        if (lane >= step) running += earlier;
      }
      const int passed = __popc(__ballot_sync(kWholeWarp, below + running <= order));
      if (passed < kWarp) {
        below += __shfl_sync(kWholeWarp, running - in_bin, passed);
        return low + ((first_bin + passed) << shift);
      }
      below += __shfl_sync(kWholeWarp, running, kWarp - 1);
    }
  }
};

// A warp finds two neighbouring order statistics of a resample by narrowing a histogram, and
// interpolates. Drawing again for each pass costs less than storing the draws would.
template <int WARPS>
__global__ void drawn_quantiles(const double* __restrict__ ordered, const u32* __restrict__ ranks,
                                i64 data_sets, u32 size, u32 per_word, u32 rank, double weight,
                                u64 key, u32 stream, u32 stream_step, u32 first, i64 count,
                                double* __restrict__ target, i64 columns, i64 first_column) {
  __shared__ u32 bins[WARPS][kBins];
  const i64 resample = global_thread() / kWarp, data_set = resample / count, r = resample % count;
  if (data_set >= data_sets) return;
  const Stream draws{key, u32(first + r), u32(stream + data_set * stream_step)};
  const u32* set_ranks = ranks + data_set * size;
  u32 widest = 0;
  while ((size - 1) >> widest >= kBins) ++widest;

  Histogram histogram{};
  u32 covered = 0, below = 0;
  double quantile = 0;
  for (u32 which = 0; which < 1 + (weight > 0); ++which) {
    const u32 order = min(rank + which, size - 1);
    if (order >= covered) {
      histogram = {bins[threadIdx.x / kWarp], 0, widest, 0};
      while (covered = histogram.fill(draws, set_ranks, size, per_word), histogram.shift) {
        histogram.low = histogram.find(order, below);
        histogram.before = below;
        histogram.shift -= min(histogram.shift, u32(kBinBits));
      }
    }
    const double value = ordered[data_set * size + histogram.find(order, below)];
    quantile = which ? quantile + weight * (value - quantile) : value;
  }
  if (threadIdx.x % kWarp == 0) target[data_set * columns + first_column + r] = quantile;
}
