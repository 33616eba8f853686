// The traceback, a warp to a pair. gpustat/align/_kernels/cpu/traceback.py is the twin.
#include "align/task.cuh"

// Follows each task's path to its start, or to row `top`. All the lanes take every step together, so
// that each can try a cell further up the diagonal. A task's operations are gathered in `scratch`
// from its `first_op` on, and then packed into `ops`.
template <typename Score, typename Query, typename Target>
__global__ void trace_back(const Query* queries, const Target* targets, const int* table, int table_width,
                           int mode, int gap_open, int gap_extend, i64* tasks, i64 count, int top, int bottom,
                           int left, const Score* cells, const i64* cell_starts, const int* query_kinds,
                           const int* target_kinds, u32* scratch, u32* ops, u64* op_count) {
  const i64 number = global_thread() / kWarp;
  if (number >= count) return;
  Task& task = reinterpret_cast<Task*>(tasks)[number];
  const Rules<Score> rules{mode, gap_open, gap_extend};
  const StoredCells<const Score> stored(cells + cell_starts[number], task, top, bottom, left);
  const int low = int(task.low), lane = threadIdx.x % kWarp;
  const auto cell = [&](int i, int j) -> i64 { return j > left ? stored.at(i, j) : rules.border(i, j, low); };
  const auto deletion = [&](int i, int j, i64 value) {
    for (int length = 1; length <= j - max(left, i + low); ++length) {
      const i64 surplus = cell(i, j - length) - i64(length) * gap_extend - value;
      if (surplus == gap_open) return length;
      if (surplus < 0) break;
    }
    return 0;
  };

  int i = int(task.row), j = int(task.column), matches = 0;
  i64 value = task.value;
  bool in_gap = task.in_gap;
  Ops<u32*> found{scratch + task.first_op, lane == 0};
  while (i > top && j > 0) {
    if (in_gap && cell(i, j) - gap_open == value) in_gap = false, value += gap_open;
    if (!in_gap) {
      if (value == 0 && mode == kLocal) break;
      const bool is_inside = i - lane > top && j - lane > left;
      const int row = is_inside ? i - lane : i, column = is_inside ? j - lane : j;
      const int query = queries[task.query + row - 1], target = targets[task.target + column - 1];
      const i64 diagonal = cell(row - 1, column - 1), below = __shfl_up_sync(kWholeWarp, diagonal, 1);
      const i64 here = lane == 0 ? value : below;
      const bool is_step = diagonal + table[table_width * query + target] == here && (here || mode != kLocal);
      const u32 steps = __ballot_sync(kWholeWarp, is_inside && is_step), leading = steps & ~(steps + 1);
      if (const int run = __popc(leading)) {
        matches += __popc(leading & __ballot_sync(kWholeWarp, query_kinds[query] == target_kinds[target]));
        i -= run, j -= run, value = __shfl_sync(kWholeWarp, diagonal, run - 1), found.add(kMatch, run);
        continue;
      }
      if (const int length = deletion(i, j, value)) {
        j -= length, value += gap_open + i64(length) * gap_extend, found.add(kDeletion, length);
        continue;
      }
    }
    --i, value += gap_extend, in_gap = true, found.add(kInsertion, 1);
  }
  found.follow_border(mode, i, j);

  __syncwarp();
  const i64 first = __shfl_sync(kWholeWarp, lane == 0 ? atomicAdd(op_count, u64(found.count)) : 0, 0);
  for (int k = lane; k < found.count; k += kWarp) ops[first + k] = found.words[k];
  if (lane > 0) return;
  task.row = i, task.column = j, task.value = value, task.in_gap = in_gap;
  task.first_op = first, task.op_count = found.count, task.matches += matches;
}
