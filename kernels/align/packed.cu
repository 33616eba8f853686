// Scores of a query against many targets, two to a register in 16 bits each. From sm_90 on, each
// intrinsic here is one DPX instruction. A block keeps the profile of a strip of the query in shared
// memory. A team of its lanes sweeps two targets down that strip: each lane keeps ROWS rows in
// registers, and runs one column behind the lane above. The query is padded at its top, so that its
// last row is the last of a lane.
#include "align/task.cuh"

constexpr int kThreads = 128, kCodes = 32, kPad = kCodes - 1;
constexpr int kPerLoad = 8;  // Scores in 128 bits.
constexpr int kMinusInf = -(1 << 14);
constexpr int kMaxExact = (1 << 15) - (1 << 12);  // No step from below this wraps around.

__device__ inline u32 twice(int value) { return (value & 0xffff) * 0x10001u; }
__device__ inline u32 halves(bool low, bool high) { return (low ? 0xffffu : 0) | (high ? 0xffff0000u : 0); }
__device__ inline u32 either(u32 mask, u32 chosen, u32 other) { return (chosen & mask) | (other & ~mask); }

struct Target {
  const u8* __restrict__ codes;
  int length;

  __device__ int code(int column) const { return u32(column) < u32(length) ? codes[column] : kPad; }
};

// Laid out so that neighbouring lanes read neighbouring banks, whatever their letters.
template <int TEAM, int ROWS>
struct Profile {
  uint4 loads[kCodes][ROWS / kPerLoad][TEAM];

  // Rows before the query only hand the top border down: as a gap, or where it is free as zeros.
  template <typename Query>
  __device__ void fill(const Query* query, int top, const int* table, int mode) {
    for (int row = threadIdx.x; row < TEAM * ROWS; row += kThreads) {
      const int* scores = table + kCodes * (top + row < 0 ? 0 : query[top + row]);
      for (int code = 0; code < kCodes; ++code) {
        short* load = reinterpret_cast<short*>(&loads[code][row % ROWS / kPerLoad][row / ROWS]);
        load[row % kPerLoad] = top + row >= 0 ? scores[code] : mode == kGlobal ? kMinusInf : 0;
      }
    }
  }
};

// One lane's rows, in the last column that it swept.
template <int TEAM, int ROWS, bool LOCAL>
struct Lane {
  u32 open, extend, corner, cells[ROWS], gaps_right[ROWS];

  __device__ Lane(Rules<int> rules, int first_row)
      : open(twice(rules.gap(1))), extend(twice(-rules.gap_extend)), corner(twice(rules.left(max(first_row, 0)))) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      cells[i] = twice(rules.left(max(first_row + i + 1, 0)));
      gaps_right[i] = __vadd2(cells[i], open);
    }
  }

  __device__ void advance(const Profile<TEAM, ROWS>& profile, int low_code, int high_code, u32 above,
                          u32& gap_down, u32& best) {
    u32 matched[ROWS];
#pragma unroll
    for (int load = 0; load < ROWS / kPerLoad; ++load) {
      const uint4 a = profile.loads[low_code][load][threadIdx.x % TEAM];
      const uint4 b = profile.loads[high_code][load][threadIdx.x % TEAM];
      const u32 low[] = {a.x, a.y, a.z, a.w}, high[] = {b.x, b.y, b.z, b.w};
#pragma unroll
      for (int k = 0; k < kPerLoad; ++k) {
        const int i = load * kPerLoad + k;
        const u32 scores = __byte_perm(low[k / 2], high[k / 2], k % 2 ? 0x7632 : 0x5410);
        matched[i] = __viaddmax_s16x2(i ? cells[max(i - 1, 0)] : corner, scores, gaps_right[i]);
      }
    }
    corner = above;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      cells[i] = LOCAL ? __vimax_s16x2_relu(matched[i], gap_down) : __vmaxs2(matched[i], gap_down);
      const u32 opened = __vadd2(cells[i], open);
      gaps_right[i] = __viaddmax_s16x2(gaps_right[i], extend, opened);
      gap_down = __viaddmax_s16x2(gap_down, extend, opened);
      if (LOCAL && i % 2) best = __vimax3_s16x2(best, cells[max(i - 1, 0)], cells[i]);
    }
  }

  // Offers the cells at which an alignment that is not local may end.
  __device__ void offer_ends(int mode, int column, Target a, Target b, bool has_last_row, u32& best) const {
    const u32 is_last = halves(column == a.length - 1, column == b.length - 1);
    if (has_last_row) {
      const u32 may_end = mode == kGlobal ? is_last : halves(column < a.length, column < b.length);
      best = either(may_end, __vmaxs2(best, cells[ROWS - 1]), best);
    }
    if (mode != kOverlap || !is_last) return;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) best = either(is_last, __vmaxs2(best, cells[i]), best);
  }
};

// `targets` are in order of falling length. Each query leaves out whole groups of its first
// `skipped` targets. A score that is left out, or too high, is not written.
template <typename Query, int TEAM, int ROWS, bool LOCAL>
__global__ void __launch_bounds__(kThreads)
sweep_packed(const Query* query_codes, const i64* query_starts, const i64* queries, const i64* skipped,
             i64 query_count, const u8* target_codes, const i64* target_starts, const i64* targets,
             i64 target_count, const int* table, int mode, int gap_open, int gap_extend, u32* edges,
             i64 edge_length, int* scores) {
  constexpr int kTeams = kThreads / TEAM, kGroup = 2 * kTeams, kHeight = TEAM * ROWS;
  __shared__ Profile<TEAM, ROWS> profile;
  const Rules<int> rules{LOCAL ? kLocal : mode, gap_open, gap_extend};
  const int lane = threadIdx.x % TEAM;
  const auto target = [&](i64 rank) {
    const i64* bounds = target_starts + targets[min(rank, target_count - 1)];
    return Target{target_codes + bounds[0], int(bounds[1] - bounds[0])};
  };
  uint2* team_edges = reinterpret_cast<uint2*>(edges) + global_thread() / TEAM * 2 * edge_length;

  for (i64 item = blockIdx.x; item / query_count * kGroup < target_count; item += gridDim.x) {
    const i64 number = item % query_count, group = item / query_count * kGroup;
    if (group + kGroup <= skipped[number]) continue;
    const i64 rank = group + threadIdx.x / TEAM * 2, *bounds = query_starts + queries[number];
    const Target a = target(rank), b = target(rank + 1);
    const i64 first_of_warp = group + threadIdx.x / kWarp * (2 * kWarp / TEAM);
    const int rows = int(bounds[1] - bounds[0]), columns = target(first_of_warp).length;
    u32 best = twice(rules.mode <= kInfix ? kMinusInf : 0);

    for (int top = (rows - 1) % kHeight + 1 - kHeight, strip = 0; top < rows; top += kHeight, ++strip) {
      __syncthreads();
      profile.fill(query_codes + bounds[0], top, table, rules.mode);
      __syncthreads();
      if (first_of_warp >= target_count) continue;
      Lane<TEAM, ROWS, LOCAL> state(rules, top + lane * ROWS);
      const bool is_last_strip = top + kHeight == rows;
      // A lane that has no edge to read or to write gets no columns of it.
      const u32 reads = lane == 0 && strip > 0 ? columns : 0;
      const u32 writes = lane == TEAM - 1 && !is_last_strip ? columns : 0;
      const uint2* upper_edge = team_edges + strip % 2 * edge_length;
      uint2* lower_edge = team_edges + (1 - strip % 2) * edge_length;
      // The next column's letters and edge are fetched a step ahead, to hide the wait.
      uint2 edge = reads ? upper_edge[0] : make_uint2(0, twice(kMinusInf));
      int low_code = a.code(-lane), high_code = b.code(-lane);
      u32 gap_down = twice(kMinusInf);

#pragma unroll 2
      for (int column = -lane; column < columns + TEAM - 1 - lane; ++column) {
        if (!LOCAL && strip == 0) edge.x = twice(rules.top(column + 1)), edge.y = __vadd2(edge.x, state.open);
        u32 above = __shfl_up_sync(kWholeWarp, state.cells[ROWS - 1], 1, TEAM);
        gap_down = __shfl_up_sync(kWholeWarp, gap_down, 1, TEAM);
        if (lane == 0) above = edge.x, gap_down = edge.y;
        const int next_low = a.code(column + 1), next_high = b.code(column + 1);
        if (u32(column + 1) < reads) edge = upper_edge[column + 1];
        // Padding scores 0, so a local sweep may run through it on either side.
        if (LOCAL || column >= 0) state.advance(profile, low_code, high_code, above, gap_down, best);
        if (!LOCAL && column >= 0) state.offer_ends(mode, column, a, b, is_last_strip && lane == TEAM - 1, best);
        if (u32(column) < writes) lower_edge[column] = make_uint2(state.cells[ROWS - 1], gap_down);
        low_code = next_low, high_code = next_high;
      }
    }

    const int low = team_max<TEAM>(int(short(best))), high = team_max<TEAM>(int(short(best >> 16)));
    const int score = lane == 0 ? low : high;
    if (lane < 2 && rank + lane < target_count && score < kMaxExact)
      scores[number * target_count + rank + lane] = score;
  }
}
