// Edit distance by bit vectors (Myers 1999), a team of lanes to a pair, in a band that widens until
// its distance proves it. Each lane keeps the differences down 64 rows of a column, and runs one
// column behind the lane above. gpustat/align/_kernels/cpu/edits.py is the twin.
#include "align/task.cuh"

constexpr int kWord = 64, kFirstSlack = 32, kGrowth = 4;
constexpr int kPlus = 1, kMinus = 2;  // A carry: how a cell differs from the one to its left.

// Letters are identical if their kinds are, which PLANES bits tell apart.
template <typename Query, typename Target, int TEAM, int PLANES>
struct Edits {
  static constexpr int kHeight = TEAM * kWord;
  const Query* query;
  const Target* target;
  const int *query_kinds, *target_kinds;
  int mode, rows, columns;
  u8 *upper, *lower;  // By column, the carries into a strip and out of it.

  __device__ int distance() {
    const int excess = columns - rows;
    for (int slack = rows <= kHeight ? rows : kFirstSlack;;) {
      const int found = distance_within(min(excess, 0) - slack, max(excess, 0) + slack);
      // To stray a diagonal costs an edit, and in a global alignment another to return.
      const int needed = mode == kGlobal ? (found - max(excess, -excess)) / 2 : found - max(-excess, 0);
      if (needed <= slack) return found;
      slack = needed / kGrowth <= slack + kHeight ? needed : kGrowth * slack + kHeight;
    }
  }

  __device__ int distance_within(int low, int high) {
    const u32 team = team_mask<TEAM>();
    const int lane = threadIdx.x % TEAM;
    int value = 0, best = rows + columns, reached = 0;  // The last lane's are the ones that count.
    for (int top = (rows - 1) % kHeight + 1 - kHeight; top < rows; top += kHeight) {
      const int left = max(top + low, 0), right = int(min(i64(top) + kHeight + high, i64(columns)));
      const bool is_last = top + kHeight == rows;
      const int next_left = is_last ? right : top + kHeight + low;

      // Rows before the query copy the top border: they rise along it, or match everything.
      u64 planes[PLANES] = {}, padding = 0;
      for (int bit = 0; bit < kWord; ++bit) {
        const int row = top + lane * kWord + bit, kind = row < 0 ? 0 : query_kinds[query[row]];
        padding |= u64(row < 0) << bit;
#pragma unroll
        for (int k = 0; k < PLANES; ++k) planes[k] |= u64(kind >> k & 1) << bit;
      }
      const u64 always = mode == kGlobal ? 0 : padding;
      const int border = top <= 0 && mode != kGlobal ? 0 : kPlus;
      const auto kind_at = [&](int column) { return target_kinds[target[min(max(column, 1), columns) - 1]]; };
      const auto carry_at = [&](int column) { return lane == 0 && column <= reached ? upper[column] : border; };

      u64 rises = ~padding, falls = 0;
      int carry = 0, next_kind = kind_at(left + 1 - lane), next_carry = carry_at(left + 1);
      value += kHeight + min(top, 0);
      for (int column = left + 1 - lane; column < right + TEAM - lane; ++column) {
        carry = __shfl_up_sync(team, carry, 1, TEAM);
        const int kind = next_kind, entering = lane == 0 ? next_carry : carry;
        next_kind = kind_at(column + 1), next_carry = carry_at(column + 1);
        if (column <= left || column > right) continue;
        u64 differ = padding;
#pragma unroll
        for (int k = 0; k < PLANES; ++k) differ |= planes[k] ^ -u64(kind >> k & 1);
        const u64 matches = ~differ | always, plus = entering & kPlus, minus = entering / kMinus;
        const u64 seeds = matches | minus, level = (((seeds & rises) + rises) ^ rises) | seeds;
        const u64 right_rises = falls | ~(level | rises), right_falls = rises & level;
        const u64 shifted = right_rises << 1 | plus, vertical = matches | falls;
        rises = right_falls << 1 | minus | ~(vertical | shifted), falls = shifted & vertical;
        carry = int(right_rises >> (kWord - 1)) * kPlus + int(right_falls >> (kWord - 1)) * kMinus;
        if (column <= next_left) value += (carry & kPlus) - carry / kMinus;
        if (is_last) best = min(best, value);
        else if (lane == TEAM - 1) lower[column] = carry;
      }
      __syncwarp(team);
      u8* swept = lower;
      lower = upper, upper = swept, reached = right;
    }
    return __shfl_sync(team, mode == kGlobal ? value : best, TEAM - 1, TEAM);
  }
};

// Each team has two edges, unless no query is taller than a strip.
template <typename Query, typename Target, int TEAM, int PLANES>
__global__ void edit_distances(const Query* queries, const i64* query_starts, const i64* query_numbers,
                               const int* query_kinds, const Target* targets, const i64* target_starts,
                               const i64* target_numbers, const int* target_kinds, i64 count, int mode, int cost,
                               u8* edges, i64 edge_length, i64* scores) {
  u8* edge = edges + global_thread() / TEAM * 2 * edge_length;
  for (i64 pair = global_thread() / TEAM; pair < count; pair += grid_threads() / TEAM) {
    const i64 *query = query_starts + query_numbers[pair], *target = target_starts + target_numbers[pair];
    const int rows = int(query[1] - query[0]), columns = int(target[1] - target[0]);
    Edits<Query, Target, TEAM, PLANES> edits{queries + query[0], targets + target[0], query_kinds, target_kinds,
                                             mode, rows, columns, edge, edge + edge_length};
    const int distance = rows && columns ? edits.distance() : rows + (mode == kGlobal ? columns : 0);
    if (threadIdx.x % TEAM == 0) scores[pair] = -i64(distance) * cost;
  }
}
