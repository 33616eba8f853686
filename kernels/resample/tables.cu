// Random contingency tables with fixed margins, one to a thread. cpu/tables.py explains the method.
#include "common/variates.cuh"

__device__ inline double hypergeometric(double marked, double size, double total, Stream draws) {
  const double excess = total - marked - size, low = max(-excess, 0.0), high = min(marked, size);
  if (low == high) return low;
  const double mean = size * marked / total, mode = floor((size + 1) * (marked + 1) / (total + 2));
  const double variance = mean * (total - marked) * (total - size) / (total * (total - 1));
  const double width = 1.7156 * (sqrt(variance + 0.5) + 0.524);
  for (u32 attempt = 0;; ++attempt) {
    const double2 pair = Source{draws, attempt}.uniform_pair();
    const double count = floor(mean + 0.5 + width * (pair.y - 0.5) / pair.x);
    if (count < low || count > high) continue;
    const double level = pair.x * pair.x;
    double chance = 1;
    for (double k = min(count, mode); k < max(count, mode) && chance >= level; ++k) {
      const double up = (marked - k) * (size - k), down = (k + 1) * (excess + k + 1);
      chance *= count > mode ? up / down : down / up;
    }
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
  double total = 0, statistic = 0;
  for (i64 j = 0; j < n_columns; ++j) total += unplaced[j * replicates + r] = columns[j];
  double remaining = total;
  for (i64 i = 0; i < n_rows; remaining -= rows[i++]) {
    double wanted = rows[i], available = remaining;
    for (i64 j = 0; j < n_columns; ++j) {
      const double marked = unplaced[j * replicates + r], expected = rows[i] * columns[j] / total;
      const double count = hypergeometric(marked, wanted, available, {key, u32(first + r), stream--});
      wanted -= count, available -= marked;
      unplaced[j * replicates + r] = marked - count;
      statistic += (count - expected) * (count - expected) / expected;
    }
  }
  statistics[r] = statistic;
}
