// Random contingency tables with fixed margins, one to a thread. cpu/tables.py explains the method.
#include "common/variates.cuh"

__device__ inline double hypergeometric(Source source, double marked, double size, double total) {
  const double excess = total - marked - size, low = max(-excess, 0.0), high = min(marked, size);
  if (low == high) return low;
  const double mean = size * marked / total, mode = floor((size + 1) * (marked + 1) / (total + 2));
  const double variance = mean * (total - marked) * (total - size) / (total * (total - 1));
  const double width = 1.7156 * (sqrt(variance + 0.5) + 0.524);
  while (true) {
    const double2 pair = source.uniform_pair();
    const double count = floor(mean + 0.5 + width * (pair.y - 0.5) / pair.x);
    if (count < low || count > high) continue;
    const double level = pair.x * pair.x;
    double chance = 1, k = mode;
    for (; k < count && chance >= level; ++k)
      chance *= (marked - k) * (size - k) / ((k + 1) * (excess + k + 1));
    for (; k > count && chance >= level; --k)
      chance *= k * (excess + k) / ((marked - k + 1) * (size - k + 1));
    if (chance >= level) return count;
  }
}

// `unplaced` is scratch, as (columns, replicates).
__global__ void table_chi_squares(const double* __restrict__ rows, i64 n_rows,
                                  const double* __restrict__ columns, i64 n_columns, u64 key,
                                  u32 stream, u32 first, i64 replicates,
                                  double* __restrict__ unplaced, double* __restrict__ statistics) {
  const i64 r = global_thread();
  if (r >= replicates) return;
  const Stream draws{key, u32(first + r), stream};
  double total = 0, statistic = 0;
  for (i64 j = 0; j < n_columns; ++j) total += unplaced[j * replicates + r] = columns[j];
  double remaining = total;
  for (i64 i = 0; i < n_rows; remaining -= rows[i++]) {
    double wanted = rows[i], available = remaining;
    for (i64 j = 0; j < n_columns; ++j) {
      const double marked = unplaced[j * replicates + r], expected = rows[i] * columns[j] / total;
      const Source cell{draws, u32(i * n_columns + j)};
      const double count = hypergeometric(cell, marked, wanted, available);
      wanted -= count, available -= marked;
      unplaced[j * replicates + r] = marked - count;
      statistic += (count - expected) * (count - expected) / expected;
    }
  }
  statistics[r] = statistic;
}
