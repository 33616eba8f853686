// Affine-gap alignment scores. A team of TEAM lanes sweeps one pair: each lane keeps ROWS rows of
// the query in registers, runs one column behind the lane above, and gets its edge by shuffle.
// A longer query is swept in strips, each of which leaves its bottom edge in memory for the next.
#include "common/reduce.cuh"

constexpr int kCodes = 32, kPad = kCodes - 1;  // Padding scores 0.
enum Mode { kGlobal, kInfix, kOverlap, kLocal };

template <typename Score>
struct Rules {
  int mode;
  Score gap_open, gap_extend;

  __device__ Score gap(int length) const { return length ? -gap_open - length * gap_extend : 0; }
  __device__ Score top(int column) const { return mode == kGlobal ? gap(column) : 0; }
  __device__ Score left(int row) const { return mode <= kInfix ? gap(row) : 0; }
};

struct Sequence {
  const u8* __restrict__ codes;
  int length;

  __device__ Sequence(const u8* all, const i64* starts, i64 number)
      : codes(all + starts[number]), length(int(starts[number + 1] - starts[number])) {}
};

template <typename Score, int TEAM, int ROWS, bool LOCAL>
__device__ Score align(Sequence query, Sequence target, const i8* table, Rules<Score> rules, Score* edge) {
  constexpr Score kNever = -(Score(1) << (8 * sizeof(Score) - 2));
  const u32 team = team_mask<TEAM>();
  const int lane = threadIdx.x % TEAM;
  const Score first_gap = rules.gap_open + rules.gap_extend, gap_extend = rules.gap_extend;
  Score best = rules.mode == kGlobal ? kNever : rules.left(query.length);

  for (int strip = 0; strip < query.length; strip += TEAM * ROWS) {
    const int first_row = strip + lane * ROWS, last = query.length - 1 - first_row;
    const bool leaves_edge = lane == TEAM - 1 && last >= ROWS;
    int offsets[ROWS];
    Score cells[ROWS], gaps_right[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      offsets[i] = kCodes * (i <= last ? query.codes[first_row + i] : kPad);
      cells[i] = rules.left(first_row + i + 1), gaps_right[i] = kNever;
    }
    Score corner = rules.left(first_row), gap_down = kNever, edge_cell = 0, edge_gap = kNever;

    for (int step = 0; step < target.length + TEAM - 1; ++step) {
      if (step % TEAM == 0) {  // Fetch what the top lane needs for the next TEAM steps.
        const int ahead = min(step + lane, target.length - 1);
        if (strip == 0) edge_cell = rules.top(ahead + 1);
        else if (step + lane < target.length) edge_cell = edge[2 * i64(ahead)], edge_gap = edge[2 * i64(ahead) + 1];
        __syncwarp(team);
      }
      Score above = __shfl_up_sync(team, cells[ROWS - 1], 1, TEAM);
      gap_down = __shfl_up_sync(team, gap_down, 1, TEAM);
      const Score top_cell = __shfl_sync(team, edge_cell, step % TEAM, TEAM);
      const Score top_gap = __shfl_sync(team, edge_gap, step % TEAM, TEAM);
      if (lane == 0) above = top_cell, gap_down = top_gap;

      const int column = step - lane;
      if (column < 0 || column >= target.length) continue;
      const i8* scores = table + target.codes[column];
      Score diagonal = corner;
      corner = above;
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {  // From sm_90 on, each max with its sum is one instruction.
        gaps_right[i] = max(gaps_right[i] - gap_extend, cells[i] - first_gap);
        gap_down = max(gap_down - gap_extend, above - first_gap);
        above = max(max(diagonal + scores[offsets[i]], gaps_right[i]), gap_down);
        if (LOCAL) above = max(above, Score(0)), best = max(best, above);
        diagonal = cells[i], cells[i] = above;
      }
      if (leaves_edge) edge[2 * i64(column)] = above, edge[2 * i64(column) + 1] = gap_down;
      if (!LOCAL && last < ROWS && (rules.mode != kGlobal || column == target.length - 1)) {
#pragma unroll
        for (int i = 0; i < ROWS; ++i) best = max(best, i == last ? cells[i] : kNever);
      }
    }
    if (rules.mode == kOverlap) {
#pragma unroll
      for (int i = 0; i < ROWS; ++i) best = max(best, cells[i]);
    }
    __syncwarp(team);
  }
  return team_max<TEAM>(best);
}

// Pair k is the k-th of `queries` with the k-th of `targets`; or, if `crossed` is not 0, the
// queries in turn with each of that many targets.
template <typename Score, int TEAM, int ROWS, bool LOCAL>
__global__ void wavefront(const u8* query_codes, const i64* query_starts, const i64* queries,
                          const u8* target_codes, const i64* target_starts, const i64* targets,
                          i64 crossed, i64 first, i64 count, const i8* __restrict__ matrix, int mode,
                          int gap_open, int gap_extend, Score* edges, i64 edge_length,
                          i64* __restrict__ scores) {
  __shared__ i8 table[kCodes * kCodes];
  for (int i = threadIdx.x; i < kCodes * kCodes; i += blockDim.x) table[i] = matrix[i];
  __syncthreads();

  const i64 team = global_thread() / TEAM;
  for (i64 k = team; k < count; k += grid_threads() / TEAM) {
    const i64 pair = first + k;
    const Sequence query(query_codes, query_starts, queries[crossed ? pair / crossed : pair]);
    const Sequence target(target_codes, target_starts, targets[crossed ? pair % crossed : pair]);
    const Score score = align<Score, TEAM, ROWS, LOCAL>(
        query, target, table, {LOCAL ? kLocal : mode, gap_open, gap_extend}, edges + team * edge_length);
    if (threadIdx.x % TEAM == 0) scores[k] = score;
  }
}
