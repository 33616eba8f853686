// Affine-gap alignment of any pair. A team of lanes sweeps a strip of rows: each lane keeps kRows
// rows in registers, runs one column behind the lane above, and gets its edge by shuffle. A strip
// leaves its bottom edge in memory for the next: for each column, the cell and the gap down from it.
#include "align/ptx.cuh"
#include "align/task.cuh"

constexpr int kRows = 8;
[[maybe_unused]] constexpr int kLast = 0x7fffffff;

// Keeps the best of a team's ends in the task, unless an earlier strip left one that is as good.
template <int TEAM, typename Score>
__device__ void report(End<Score> end, Task& task) {
  const Score best = team_max<TEAM>(end.score);
  const int column = -team_max<TEAM>(end.score == best ? -end.column : -kLast);
  const int row = -team_max<TEAM>(end.score == best && end.column == column ? -end.row : -kLast);
  if (threadIdx.x % TEAM != TEAM - 1 || best == Rules<Score>::kMinusInf) return;
  const i64 earlier = load_fresh(&task.score);
  if (best < earlier || (best == earlier && column >= load_fresh(&task.end_column))) return;
  store_fresh(&task.score, i64(best)), store_fresh(&task.value, i64(best));
  store_fresh(&task.end_row, i64(row)), store_fresh(&task.row, i64(row));
  store_fresh(&task.end_column, i64(column)), store_fresh(&task.column, i64(column));
}

// Where strips run at once, each tells the next up to which column its edge is written.
struct Relay {
  int *upper = nullptr, *lower = nullptr;

  __device__ void wait_for(int column) const {
    if (!upper) return;
    while (load_fresh(upper) < column) {}
    memory_fence();
  }

  // By the warp's last lane, which writes the edge.
  __device__ void pass_on(int column) const {
    if (!lower || threadIdx.x != kWarp - 1) return;
    memory_fence();
    store_fresh(lower, column);
  }
};

// One lane's rows of a strip, in the last column that it swept.
template <typename Score, typename Query, typename Target, int TEAM>
struct Strip {
  static constexpr Score kMinusInf = Rules<Score>::kMinusInf;
  Letters<Query, Target> letters;
  Rules<Score> rules;
  const Target* target;
  int rows, columns, low, high;
  int top, bottom, left, right;  // The columns after `left` up to `right` touch the band.
  int first_row, offsets[kRows];
  Score corner, cells[kRows], gaps_right[kRows];

  __device__ Strip(Letters<Query, Target> letters, Rules<Score> rules, const Task& task, int top,
                   int window_bottom, int window_left, int window_right)
      : letters(letters), rules(rules), target(letters.targets + task.target), rows(int(task.rows)),
        columns(int(task.columns)), low(int(task.low)), high(int(task.high)), top(top),
        bottom(min(top + TEAM * kRows, window_bottom)), left(max(window_left, top + low - 1)),
        right(min(window_right, bottom + high)), first_row(top + threadIdx.x % TEAM * kRows + 1) {
    corner = rules.border(first_row - 1, left, low);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      offsets[i] = letters.table_width * letters.queries[task.query + min(first_row + i, bottom) - 1];
      cells[i] = rules.border(first_row + i, left, low), gaps_right[i] = kMinusInf;
    }
  }

  // `edge` is indexed by column.
  __device__ void sweep(Score* edge, bool leaves_edge, Relay relay, StoredCells<Score> stored, End<Score>& end) {
    const u32 team = team_mask<TEAM>();
    const int lane = threadIdx.x % TEAM, last = bottom - first_row;
    const Score first_gap = rules.gap_open + rules.gap_extend;
    Score gap_down = kMinusInf, edge_cell = kMinusInf, edge_gap = kMinusInf;
    for (int step = 0; step < right - left + TEAM - 1; ++step) {
      if (step % TEAM == 0) {  // Fetch what the top lane needs for the next TEAM steps.
        const int ahead = left + 1 + step + lane;
        relay.pass_on(left + step - (TEAM - 1));
        relay.wait_for(min(left + step + TEAM, right));
        if (ahead > min(right, top + high)) edge_cell = edge_gap = kMinusInf;
        else if (top == 0) edge_cell = rules.top(ahead), edge_gap = edge_cell - first_gap;
        else edge_cell = load_fresh(edge + 2 * i64(ahead)), edge_gap = load_fresh(edge + 2 * i64(ahead) + 1);
        __syncwarp(team);
      }
      Score above = __shfl_up_sync(team, cells[kRows - 1], 1, TEAM);
      gap_down = __shfl_up_sync(team, gap_down, 1, TEAM);
      const Score top_cell = __shfl_sync(team, edge_cell, step % TEAM, TEAM);
      const Score top_gap = __shfl_sync(team, edge_gap, step % TEAM, TEAM);
      if (lane == 0) above = top_cell, gap_down = top_gap;

      const int column = left + 1 + step - lane;
      if (column <= left || column > right || last < 0) continue;
      advance(column, above, gap_down);
      if (leaves_edge && last == kRows - 1)
        store_fresh(edge + 2 * i64(column), cells[kRows - 1]), store_fresh(edge + 2 * i64(column) + 1, gap_down);
      if (stored.cells) store(column, stored);
      offer_ends(column, end);
    }
    __syncwarp(team);
  }

  __device__ void advance(int column, Score above, Score& gap_down) {
    const int* scores = letters.table + target[column - 1];
    const int upper = column - high - first_row, lower = column - low - first_row;
    const Score first_gap = rules.gap_open + rules.gap_extend, floor = rules.mode == kLocal ? 0 : kMinusInf;
    Score diagonal = corner;
    corner = above;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {  // From sm_90 on, each max with its sum is one instruction.
      gaps_right[i] = max(gaps_right[i] - rules.gap_extend, cells[i] - first_gap);
      const Score cell = max(max(diagonal + scores[offsets[i]], gaps_right[i]), max(gap_down, floor));
      diagonal = cells[i], cells[i] = upper <= i && i <= lower ? cell : kMinusInf;
      gap_down = max(gap_down - rules.gap_extend, cells[i] - first_gap);
    }
  }

  __device__ void store(int column, StoredCells<Score> stored) const {
    const int upper = column - high - first_row, lower = min(column - low, bottom) - first_row;
    if (first_row == stored.top + 1 && upper < 0 && lower >= -1) stored.at(stored.top, column) = corner;
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      if (upper <= i && i <= lower) stored.at(first_row + i, column) = cells[i];
  }

  __device__ void offer_ends(int column, End<Score>& end) const {
    const bool any_row = rules.mode == kLocal || (rules.mode == kOverlap && column == columns);
    const bool last_row = rows < first_row + kRows && (rules.mode != kGlobal || column == columns);
    if (!any_row && !last_row) return;
    Score highest = cells[0];
#pragma unroll
    for (int i = 1; i < kRows; ++i) highest = max(highest, cells[i]);
    if (highest < end.score) return;
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      if (any_row ? first_row + i <= bottom : first_row + i == rows) end.offer(cells[i], first_row + i, column);
  }
};

// A team to each whole pair.
template <typename Score, typename Query, typename Target, int TEAM>
__global__ void sweep_pairs(const Query* queries, const Target* targets, const int* table, int table_width,
                            int mode, int gap_open, int gap_extend, i64* tasks, i64 count, Score* edges,
                            const i64* edge_starts, Score* cells, const i64* cell_starts) {
  const i64 number = global_thread() / TEAM;
  if (number >= count) return;
  Task& task = reinterpret_cast<Task*>(tasks)[number];
  const int rows = int(task.rows), columns = int(task.columns);
  const StoredCells<Score> stored(cells ? cells + cell_starts[number] : nullptr, task, 0, rows, 0);
  End<Score> end{Rules<Score>::kMinusInf, 0, 0};
  for (int top = 0; top < rows; top += TEAM * kRows) {
    Strip<Score, Query, Target, TEAM> strip({queries, targets, table, table_width},
                                            {mode, gap_open, gap_extend}, task, top, rows, 0, columns);
    strip.sweep(edges + edge_starts[number], strip.bottom < rows, Relay{}, stored, end);
  }
  report<TEAM>(end, task);
}

// Local scores alone. A block is one warp, which takes the listed pairs in turn and skips the large ones.
template <typename Query, typename Target>
__global__ void score_survivors(const Query* queries, const i64* query_starts, const Target* targets,
                                const i64* target_starts, const int* table, int table_width, int gap_open,
                                int gap_extend, i64 max_cells, int* edges, i64 edge_words, i64 count,
                                const i64* query_numbers, const i64* target_numbers, i64* scores) {
  for (i64 pair = blockIdx.x; pair < count; pair += gridDim.x) {
    const i64 *query = query_starts + query_numbers[pair], *target = target_starts + target_numbers[pair];
    const i64 rows = query[1] - query[0], columns = target[1] - target[0];
    if (rows * columns > max_cells) continue;
    const Task task{query[0], rows, target[0], columns, -rows, columns};
    End<int> end{0, 0, 0};
    for (int top = 0; top < rows; top += kWarp * kRows) {
      Strip<int, Query, Target, kWarp> strip({queries, targets, table, table_width}, {kLocal, gap_open, gap_extend},
                                             task, top, int(rows), 0, int(columns));
      strip.sweep(edges + blockIdx.x * edge_words, strip.bottom < rows, Relay{}, {nullptr, task, 0, 0, 0}, end);
    }
    const int best = team_max<kWarp>(end.score);
    if (threadIdx.x == 0) scores[pair] = best;
  }
}

// A warp to each strip of each task's window, a little behind the strip above. `progress` starts as
// zeros: a ticket, and then an entry for each strip. A strip waits only for one with an earlier
// ticket, which has therefore started.
template <typename Score, typename Query, typename Target>
__global__ void sweep_strips(const Query* queries, const Target* targets, const int* table, int table_width,
                             int mode, int gap_open, int gap_extend, i64* tasks, i64 count, Score* edges,
                             const i64* edge_starts, Score* cells, const i64* cell_starts, int top, int bottom,
                             int left, int right, bool seeks_end, const i64* first_strips, int* progress) {
  const int ticket = __shfl_sync(kWholeWarp, threadIdx.x ? 0 : atomicAdd(progress, 1), 0);
  const int number = last_not_above(first_strips, 1, int(count), ticket), rank = int(ticket - first_strips[number]);
  Task& task = reinterpret_cast<Task*>(tasks)[number];
  Strip<Score, Query, Target, kWarp> strip({queries, targets, table, table_width}, {mode, gap_open, gap_extend}, task,
                                           top + rank * kWarp * kRows, min(bottom, int(task.rows)), left,
                                           min(right, int(task.columns)));
  const StoredCells<Score> stored(cells ? cells + cell_starts[number] : nullptr, task, top, bottom, left);
  const Relay relay{rank ? progress + ticket : nullptr, progress + ticket + 1};
  End<Score> end{Rules<Score>::kMinusInf, 0, 0};
  strip.sweep(edges + edge_starts[number] - 2 * i64(left), true, relay, stored, end);
  relay.wait_for(kLast);
  if (seeks_end) report<kWarp>(end, task);
  relay.pass_on(kLast);
}
