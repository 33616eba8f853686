// Affine-gap alignment of any pair. A team of lanes sweeps a strip of rows: each lane keeps kRows
// rows in registers, runs one column behind the lane above, and gets its edge by shuffle. A strip
// leaves its bottom edge in memory for the next: for each column, the cell and the gap down from it.
#include "align/task.cuh"

constexpr int kRows = 8;

template <typename Score>
struct End {
  Score score;
  int row, column;

  __device__ explicit End(const Task& task)
      : score(Score(max(task.score, i64(Rules<Score>::kMinusInf)))),
        row(int(task.end_row)), column(int(task.end_column)) {}

  // Of equal scores the one in the first column wins, and then the one in the first row.
  __device__ void offer(Score other, int at_row, int at_column) {
    if (other > score || (other == score && at_column < column)) score = other, row = at_row, column = at_column;
  }

  template <int TEAM>
  __device__ void report(Task& task) const {
    constexpr int kLast = 0x7fffffff;
    const Score best = team_max<TEAM>(score);
    const int first_column = -team_max<TEAM>(score == best ? -column : -kLast);
    const int first_row = -team_max<TEAM>(score == best && column == first_column ? -row : -kLast);
    __syncwarp(team_mask<TEAM>());
    if (threadIdx.x % TEAM > 0 || best == Rules<Score>::kMinusInf) return;
    task.score = task.value = best;
    task.end_row = task.row = first_row;
    task.end_column = task.column = first_column;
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

  // Sweeps the columns after `from` up to `to`. `edge` is indexed by column.
  __device__ void sweep(int from, int to, Score* edge, bool leaves_edge, StoredCells<Score> stored, End<Score>& end) {
    const u32 team = team_mask<TEAM>();
    const int lane = threadIdx.x % TEAM, last = bottom - first_row;
    const Score first_gap = rules.gap_open + rules.gap_extend;
    Score gap_down = kMinusInf, edge_cell = kMinusInf, edge_gap = kMinusInf;
    for (int step = 0; step < to - from + TEAM - 1; ++step) {
      if (step % TEAM == 0) {  // Fetch what the top lane needs for the next TEAM steps.
        const int ahead = from + 1 + step + lane;
        if (ahead > min(to, top + high)) edge_cell = edge_gap = kMinusInf;
        else if (top == 0) edge_cell = rules.top(ahead), edge_gap = edge_cell - first_gap;
        else edge_cell = edge[2 * i64(ahead)], edge_gap = edge[2 * i64(ahead) + 1];
        __syncwarp(team);
      }
      Score above = __shfl_up_sync(team, cells[kRows - 1], 1, TEAM);
      gap_down = __shfl_up_sync(team, gap_down, 1, TEAM);
      const Score top_cell = __shfl_sync(team, edge_cell, step % TEAM, TEAM);
      const Score top_gap = __shfl_sync(team, edge_gap, step % TEAM, TEAM);
      if (lane == 0) above = top_cell, gap_down = top_gap;

      const int column = from + 1 + step - lane;
      if (column <= from || column > to || last < 0) continue;
      advance(column, above, gap_down);
      if (leaves_edge && last == kRows - 1)
        edge[2 * i64(column)] = cells[kRows - 1], edge[2 * i64(column) + 1] = gap_down;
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
    if (first_row == stored.top + 1) stored.at(stored.top, column) = corner;
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      if (first_row + i <= bottom) stored.at(first_row + i, column) = cells[i];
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
                            const i64* edge_starts, bool stores, Score* cells, const i64* cell_starts) {
  const i64 number = global_thread() / TEAM;
  if (number >= count) return;
  Task& task = reinterpret_cast<Task*>(tasks)[number];
  const int rows = int(task.rows), columns = int(task.columns);
  const StoredCells<Score> stored{stores ? cells + cell_starts[number] : nullptr, 0, rows, 0};
  End<Score> end(task);
  for (int top = 0; top < rows; top += TEAM * kRows) {
    Strip<Score, Query, Target, TEAM> strip({queries, targets, table, table_width},
                                            {mode, gap_open, gap_extend}, task, top, rows, 0, columns);
    strip.sweep(strip.left, strip.right, edges + edge_starts[number], strip.bottom < rows, stored, end);
  }
  end.template report<TEAM>(task);
}

// One wave of the tiles of a window, a warp to each: strip s takes its segment `wave - s` of the
// columns. Between waves a strip's registers wait in `saved_registers`, and its best end in its task.
template <typename Score, typename Query, typename Target>
__global__ void sweep_tiles(const Query* queries, const Target* targets, const int* table, int table_width,
                            int mode, int gap_open, int gap_extend, i64* tasks, int top, int bottom,
                            int left, int right, int first_strip, int wave, int segment, Score* edge,
                            Score* saved_registers, bool stores, Score* cells) {
  const int number = first_strip + blockIdx.x, start = left + (wave - number) * segment;
  Task& task = reinterpret_cast<Task*>(tasks)[number];
  Strip<Score, Query, Target, kWarp> strip({queries, targets, table, table_width}, {mode, gap_open, gap_extend},
                                           task, top + number * kWarp * kRows, bottom, left, right);
  const int from = max(start, strip.left), to = min(start + segment, strip.right);
  if (from >= to) return;

  Score* saved = saved_registers + i64(number) * (2 * kRows + 1) * kWarp + threadIdx.x;
  if (from > strip.left) {
    strip.corner = saved[2 * kRows * kWarp];
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      strip.cells[i] = saved[2 * i * kWarp], strip.gaps_right[i] = saved[(2 * i + 1) * kWarp];
  }
  End<Score> end(task);
  strip.sweep(from, to, edge - 2 * i64(left), true, {stores ? cells : nullptr, top, bottom, left}, end);
  saved[2 * kRows * kWarp] = strip.corner;
#pragma unroll
  for (int i = 0; i < kRows; ++i)
    saved[2 * i * kWarp] = strip.cells[i], saved[(2 * i + 1) * kWarp] = strip.gaps_right[i];
  end.template report<kWarp>(task);
}
