// The words that queries and targets share, and that reach a threshold when extended without gaps.
// The twin is gpustat/align/_kernels/seeds/cpu.py, and words.py there describes the tables.
#include "common/types.cuh"

constexpr int kWord = 11, kSpacing = 32, kReach = 32, kUnknown = -1;

// A thread takes the word that starts at one letter. Most end at its bit, which the cache holds.
__global__ void find_seeds(const u8* __restrict__ query_codes, const i64* query_starts, const u8* __restrict__ codes,
                           const i64* starts, i64 target_count, const int* __restrict__ is_present,
                           const i64* entries, const u32* buckets, const int* owners, const i8* query_bases,
                           const i8* __restrict__ target_bases, const double* query_terms,
                           const double* target_terms, const int* table, int width, int shift, double highest,
                           int drop, i64 start, i64 stop, i64* cells, i64 limit, u64* count) {
  const i64 at = start + global_thread(), letters = starts[target_count];
  if (at >= stop || at + kWord > letters) return;
  int word = 0;
#pragma unroll
  for (int k = 0; k < kWord; ++k) word = 4 * word | target_bases[codes[at + k]];
  if (word < 0 || !(is_present[word >> 5] >> (word & 31) & 1)) return;

  i64 target = 0;
  for (i64 after = target_count; after - target > 1;) {
    const i64 middle = (target + after) / 2;
    (starts[middle] <= at ? target : after) = middle;
  }
  const int column = at - starts[target], columns_left = starts[target + 1] - at;
  if (columns_left < kWord) return;
  const int before = column ? target_bases[codes[at - 1]] : kUnknown;
  const double term = target_terms[target];

  for (u32 entry = buckets[word >> shift]; entry < buckets[(word >> shift) + 1]; ++entry) {
    if (entries[entry] >> 32 != word) continue;
    const i64 offset = u32(entries[entry]), query = owners[offset];
    const int row = offset - query_starts[query], rows_left = query_starts[query + 1] - offset;
    if (row % kSpacing && before != kUnknown && query_bases[offset - 1] == before) continue;
    double wanted = min(min(query_terms[query], term) + term, highest);
    const auto gain = [&](int first, int step, int steps) {
      int score = 0, best = 0;
      for (int k = first; steps-- && best < wanted && score > best - drop; k += step) {
        score += table[query_codes[offset + k] * width + codes[at + k]];
        best = max(best, score);
      }
      return best;
    };
    wanted -= gain(0, 1, min(kWord + kReach, min(rows_left, columns_left)));
    if (gain(-1, -1, min(kReach, min(row, column))) < wanted) continue;
    const i64 slot = atomicAdd(count, u64(1));
    if (slot < limit) cells[slot] = query_starts[query] * letters + at * (row + rows_left) + row;
  }
}
