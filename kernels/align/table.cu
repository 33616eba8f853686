// The scores of queries against a packed database.
//
// A team of lanes sweeps two targets, one in each half of its registers. Each lane keeps ROWS rows of
// the query, and runs one column behind the lane above. On sm_90 two cells of a local alignment take
// 4.5 instructions of the integer pipe, which is the limit, and 2 additions, which run beside them in
// the multiplier's pipe. The query is padded at its top, so that its last row is the last of a lane.
// Only a query that a whole warp cannot cover is cut into strips, whose edges go through memory.
#include "align/cells.cuh"
#include "align/task.cuh"

constexpr int kThreads = 128;
[[maybe_unused]] constexpr int kBlocks = 1 + cells::kWays;  // On a multiprocessor. Older ones have less shared memory.
constexpr int kCodes = 32, kPad = kCodes - 1;
constexpr int kGroup = 16;    // Targets whose letters alternate in memory.
constexpr int kMargin = 40;   // Columns of padding around a group, so that a sweep tests no bounds.
constexpr int kPerLoad = 16;  // Scores in 128 bits.
[[maybe_unused]] constexpr int kMaxRows = 48, kLowestScore = -64;

// `order` lists the targets by falling length, and a block takes a group of them. `letters` is
// [column][kGroup], and group g begins at `first_columns[g]`.
__global__ void pack_targets(const u8* codes, const i64* starts, const int* order, int count,
                             const i64* first_columns, u8* letters) {
  const int member = threadIdx.x % kGroup, rank = blockIdx.x * kGroup + member;
  const i64 start = rank < count ? starts[order[rank]] : 0, length = rank < count ? starts[order[rank] + 1] - start : 0;
  const i64 first = first_columns[blockIdx.x], stop = first_columns[blockIdx.x + 1] - first;
  for (i64 column = int(threadIdx.x / kGroup) - (blockIdx.x ? 0 : kMargin); column < stop; column += blockDim.x / kGroup)
    letters[(first + column) * kGroup + member] = 0 <= column && column < length ? codes[start + column] : kPad;
}

// One query against the targets of ranks `first` up to `stop`. A block takes an item, which is two
// targets for each of its teams. gpustat/align/_kernels/cuda/table.py makes the jobs.
struct Job {
  i64 first_item, query, rows, out, team, rows_per_lane, first, stop;
};

// The scores of a strip of the query, as [code][slot][load]. A lane reads the slot of its own rows.
// The 8 lanes that share a 128-bit access read 8 slots, an odd number of loads apart, and so all 32
// banks once, whatever their letters. Teams of 4 need two copies for that.
struct Profile {
  uint4* loads;
  int team, rows;

  __device__ int slots() const { return max(team, 8); }
  __device__ int per_slot() const { return (rows + kPerLoad - 1) / kPerLoad | 1; }
  __device__ int per_code() const { return slots() * per_slot(); }

  // Rows before the query only hand the top border down: as a gap, or where it is free as zeros.
  template <typename Query>
  __device__ void fill(const Query* query, int top, const int* table, int mode) const {
    const int words = 4 * per_slot(), padding = mode == kGlobal ? kLowestScore : 0;
    for (int at = threadIdx.x; at < slots() * words; at += kThreads) {
      int offsets[4];
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int row = top + at / words % team * rows + min(at % words * 4 + k, rows - 1);
        offsets[k] = row < 0 ? -1 : kCodes * query[row];
      }
      for (int code = 0; code < kCodes; ++code) {
        u32 word = 0;
#pragma unroll
        for (int k = 0; k < 4; ++k)
          word |= u32(u8((offsets[k] < 0 ? padding : table[offsets[k] + code]) + cells::kByteBias)) << 8 * k;
        reinterpret_cast<u32*>(loads + code * per_code())[at] = word;
      }
    }
  }
};

// A team's pass down one strip.
struct Pass {
  const u8* letters;  // The first of its two targets, whose letters are neighbours.
  int low_length, high_length, longest;  // The last is that of the whole warp.
  int top;
  const uint2* upper_edge;  // By column, a cell and the gap down from it. Null for the first strip.
  uint2* lower_edge;        // Null for the last.
};

template <int ROWS, bool LOCAL, bool STRIPS>
__device__ u32 sweep(const Profile& profile, const Pass& pass, Rules<int> rules, u32 best) {
  const u32 open = cells::step(rules.gap(1)), extend = cells::step(-rules.gap_extend), never = cells::all(-kMaxCell);
  const int lane = threadIdx.x & profile.team - 1, second = cells::kWays - 1;
  // Hiding these spares the integer pipe: an address then takes one multiplication, and products
  // with `has_above` do not turn into selections.
  const u8* slot = hidden(reinterpret_cast<u8*>(profile.loads + (threadIdx.x & profile.slots() - 1) * profile.per_slot()));
  const u32 has_above = hidden(lane > 0), code_bytes = hidden(profile.per_code() * kPerLoad);
  const auto scores_of = [&](u32 code) { return reinterpret_cast<const uint4*>(hidden(slot + code * code_bytes)); };
  const uint2 border = make_uint2((rules.mode == kGlobal ? never : cells::all(0)) * (1 - has_above),
                                  (LOCAL ? cells::all(0) : never) * (1 - has_above));
  const u8* next = pass.letters - lane * kGroup;
  const uint4 *next_low = scores_of(next[0]), *next_high = scores_of(next[second]);
  // A lane that has no edge to read or to write gets no columns of it.
  const u32 reads = STRIPS && lane == 0 && pass.upper_edge ? pass.longest + 1 : 0;
  const u32 writes = STRIPS && lane == kWarp - 1 && pass.lower_edge ? pass.longest + 1 : 0;
  const bool has_last_row = lane == profile.team - 1 && !pass.lower_edge;
  uint2 edge = reads ? pass.upper_edge[0] : border;

  // A step finishes one column, and adds the scores of the next to its cells. So a row keeps that
  // sum, `matched`, and not its cell. Each register is then updated in place, and the compiler
  // cannot fuse the addition into a maximum, which would move it to the integer pipe.
  u32 matched[ROWS], gaps_right[ROWS], above = cells::all(0), gap_down = above;
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    matched[i] = cells::all(rules.left(max(pass.top + lane * ROWS + i + 1, 0)));
    gaps_right[i] = LOCAL ? cells::all(0) : never;
  }
  // The shuffle shows the compiler that the lanes stay together.
  const int steps = __shfl_sync(kWholeWarp, pass.longest + profile.team, 0);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const int column = step - lane;
    const uint4 *of_low = next_low, *of_high = next_high;
    next += kGroup, next_low = scores_of(next[0]), next_high = scores_of(next[second]);
    above = __shfl_up_sync(kWholeWarp, above, 1) * has_above + edge.x;
    gap_down = __shfl_up_sync(kWholeWarp, gap_down, 1) * has_above + edge.y;
    if (STRIPS) edge = u32(column + 1) < reads ? pass.upper_edge[column + 1] : border;
    // Padding scores 0, so a local sweep may run through it on either side.
    if (!LOCAL && column < 0) continue;
    uint4 low{}, high{};
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      if (i % kPerLoad == 0) {
        // Otherwise ptxas runs the chain of `gap_down` through all rows first, which leaves pipes
        // idle and needs a third register a row.
        if (i > 0) scheduling_fence();
        low = of_low[i / kPerLoad], high = of_high[i / kPerLoad];
      }
      const u32 lows[] = {low.x, low.y, low.z, low.w}, highs[] = {high.x, high.y, high.z, high.w};
      const u32 cell = LOCAL ? cells::max3_or_zero(matched[i], gaps_right[i], gap_down)
                             : cells::max3(matched[i], gaps_right[i], gap_down);
      const u32 opened = cells::add(cell, open);
      matched[i] = cells::add_byte(above, lows[i % kPerLoad / 4], highs[i % kPerLoad / 4], i % 4);
      gaps_right[i] = cells::add_max(gaps_right[i], extend, opened);
      gap_down = cells::add_max(gap_down, extend, opened);
      if (LOCAL && i % 2) best = cells::max3(best, above, cell);
      above = cell;
    }
    if (STRIPS && u32(column) < writes) pass.lower_edge[column] = make_uint2(above, gap_down);
    if (LOCAL) continue;

    const bool ends_low = column == pass.low_length, ends_high = column == pass.high_length;
    if (has_last_row && rules.mode != kGlobal)
      best = cells::max2(best, cells::where(column < pass.low_length, column < pass.high_length, above, never));
    if (!ends_low && !ends_high) continue;
    u32 highest = has_last_row ? above : never;
    if (rules.mode == kOverlap) {  // The next column is padding, so `matched` holds this one's cells.
#pragma unroll
      for (int i = 0; i < ROWS; ++i) highest = cells::max2(highest, matched[i]);
    }
    best = cells::max2(best, cells::where(ends_low, ends_high, highest, never));
  }
  return best;
}

template <bool LOCAL>
__device__ u32 sweep_any(const Profile& profile, const Pass& pass, Rules<int> rules, u32 best) {
  if (pass.upper_edge || pass.lower_edge) return sweep<kMaxRows, LOCAL, true>(profile, pass, rules, best);
  switch (profile.rows) {
    case 8: return sweep<8, LOCAL, false>(profile, pass, rules, best);
    case 16: return sweep<16, LOCAL, false>(profile, pass, rules, best);
    case 28: return sweep<28, LOCAL, false>(profile, pass, rules, best);
    case 32: return sweep<32, LOCAL, false>(profile, pass, rules, best);
    case 36: return sweep<36, LOCAL, false>(profile, pass, rules, best);
    case 40: return sweep<40, LOCAL, false>(profile, pass, rules, best);
    case 44: return sweep<44, LOCAL, false>(profile, pass, rules, best);
    default: return sweep<kMaxRows, LOCAL, false>(profile, pass, rules, best);
  }
}

// Blocks draw items from `*ticket`, which starts at 0, so the first jobs go first. A score that is
// too high is not written, and is counted in its query's `missed`. Dynamic shared memory holds the
// item and then a Profile. Each warp has two edges for each pass that its two targets take.
template <typename Query, bool LOCAL>
__global__ void __launch_bounds__(kThreads, kBlocks)
score_table(const Query* queries, const int* table, int mode, int gap_open, int gap_extend,
            const u8* __restrict__ letters, const i64* first_columns, const int* lengths, const int* order,
            const i64* jobs, int job_count, i64 item_count, u64* ticket, u32* edges, i64 edge_length,
            i64* scores, int target_count, int* missed) {
  extern __shared__ uint4 shared[];
  i64& item = *reinterpret_cast<i64*>(shared);
  const Rules<int> rules{LOCAL ? kLocal : mode, gap_open, gap_extend};
  for (int profiled = -1;;) {
    __syncthreads();
    if (threadIdx.x == 0) item = atomicAdd(ticket, u64(1));
    __syncthreads();
    if (item >= item_count) return;
    const int number = last_not_above(jobs, sizeof(Job) / sizeof(i64), job_count, item);
    const Job& job = reinterpret_cast<const Job*>(jobs)[number];
    const Profile profile{shared + 1, int(job.team), int(job.rows_per_lane)};
    const int rows = int(job.rows), height = profile.team * profile.rows, stop = int(job.stop);
    const int first = int(job.first + (item - job.first_item) * (2 * kThreads / profile.team));
    const int rank = first + threadIdx.x / profile.team * 2;
    const int first_of_warp = first + threadIdx.x / kWarp * (2 * kWarp / profile.team);
    u32 best = cells::all(rules.mode <= kInfix ? -kMaxCell : 0);
    u32 other_best = best;  // Where a register holds one target, this is the second's.

    // Borders need a row of padding, unless they are a local alignment's.
    for (int top = (rows - LOCAL) % height + LOCAL - height, strip = 0; top < rows; top += height, ++strip) {
      if (number != profiled || rows + !LOCAL > height) {
        __syncthreads();
        profile.fill(queries + job.query, top, table, rules.mode);
        __syncthreads();
        profiled = number;
      }
      if (first_of_warp >= stop) continue;
#pragma unroll 1
      for (int way = 0; way < 2; way += cells::kWays) {
        const auto edge = [&](int k) {
          return reinterpret_cast<uint2*>(edges) + (global_thread() / kWarp * 4 + 2 * way + k % 2) * edge_length;
        };
        const Pass pass{letters + first_columns[rank / kGroup] * kGroup + rank % kGroup + way,
                        lengths[rank + way], lengths[rank + way + cells::kWays - 1], lengths[first_of_warp], top,
                        strip > 0 ? edge(strip) : nullptr, top + height < rows ? edge(strip + 1) : nullptr};
        const u32 reached = sweep_any<LOCAL>(profile, pass, rules, way ? other_best : best);
        if (way == 0) best = reached;
        if (way + cells::kWays == 2) other_best = reached;
      }
    }

    for (int bit = profile.team / 2; bit > 0; bit /= 2) {
      best = cells::max2(best, __shfl_xor_sync(kWholeWarp, best, bit));
      other_best = cells::max2(other_best, __shfl_xor_sync(kWholeWarp, other_best, bit));
    }
    const int lane = threadIdx.x & profile.team - 1;
    if (lane >= 2 || rank + lane >= stop) continue;
    const int score = cells::get(lane ? other_best : best, lane);
    if (score < kMaxCell) scores[job.out * target_count + order[rank + lane]] = score;
    else atomicAdd(missed + job.out, 1);
  }
}
