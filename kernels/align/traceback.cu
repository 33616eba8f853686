// The traceback, a thread to a pair. gpustat/align/_kernels/cpu/traceback.py is the twin.
#include "align/task.cuh"

// Follows each task's path to its start, or to row `top`.
template <typename Score, typename Query, typename Target>
__global__ void trace_back(const Query* queries, const Target* targets, const int* table, int table_width,
                     int mode, int gap_open, int gap_extend, i64* tasks, i64 count, int top, int bottom,
                     int left, const Score* cells, const i64* cell_starts, u8* steps) {
  const i64 number = global_thread();
  if (number >= count) return;
  Task& task = reinterpret_cast<Task*>(tasks)[number];
  const Rules<Score> rules{mode, gap_open, gap_extend};
  const StoredCells<const Score> stored{cells + cell_starts[number], top, min(bottom, int(task.rows)), left};
  const int low = int(task.low);
  const auto cell = [&](int i, int j) -> i64 { return j > left ? stored.at(i, j) : rules.border(i, j, low); };
  const auto deletion = [&](int i, int j, i64 value) {
    for (int length = 1; length <= j - max(left, i + low); ++length) {
      const i64 surplus = cell(i, j - length) - i64(length) * gap_extend - value;
      if (surplus == gap_open) return length;
      if (surplus < 0) break;
    }
    return 0;
  };

  int i = int(task.row), j = int(task.column);
  i64 value = task.value;
  bool in_gap = task.in_gap;
  u8* moves = steps + task.steps;
  while (i > top && j > 0) {
    if (in_gap && cell(i, j) - gap_open == value) in_gap = false, value += gap_open;
    if (!in_gap) {
      if (value == 0 && mode == kLocal) break;
      const i64 diagonal = cell(i - 1, j - 1);
      if (diagonal + table[table_width * queries[task.query + i - 1] + targets[task.target + j - 1]] == value) {
        --i, --j, value = diagonal, moves[i + j] = 'M';
        continue;
      }
      if (const int length = deletion(i, j, value)) {
        j -= length, value += gap_open + i64(length) * gap_extend;
        for (int k = 0; k < length; ++k) moves[i + j + k] = 'D';
        continue;
      }
    }
    --i, value += gap_extend, in_gap = true, moves[i + j] = 'I';
  }
  task.row = i, task.column = j, task.value = value, task.in_gap = in_gap;
}
