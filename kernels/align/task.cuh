// What the alignment kernels share. Rows are the query's letters.
// gpustat/align/_kernels/plan.py is the twin.
#include "common/reduce.cuh"

enum Mode { kGlobal, kInfix, kOverlap, kLocal };
enum Move { kMatch, kInsertion, kDeletion };

struct Task {
  i64 query, rows, target, columns;
  i64 low, high;  // The band: the cells with low <= column - row <= high.
  i64 score, end_row, end_column;
  i64 row, column, value, in_gap;
  i64 first_op, op_count, matches;
};

// gpustat/align/_kernels/paths.py is the twin of this and of Ops.
struct Path {
  i64 score, first_op;
  int op_count, matches, row, column, end_row, end_column;
};

// The operations of a path, from its end back to its start. Each is run << 2 | move.
template <typename Memory>
struct Ops {
  Memory words;
  bool writes = true;
  int count = 0;
  u32 last = 0;

  __device__ void add(Move move, int run) {
    if (run == 0) return;
    if (count == 0 || last % 4 != move) ++count, last = move;
    last += u32(run) << 2;
    if (writes) words[count - 1] = last;
  }

  // A traceback that stops on a border follows it to the corner, unless that end is free.
  __device__ void follow_border(int mode, int& row, int& column) {
    if (mode <= kInfix && column == 0) add(kInsertion, row), row = 0;
    else if (mode == kGlobal && row == 0) add(kDeletion, column), column = 0;
  }
};

template <typename Score>
struct End {
  Score score;
  int row, column;

  // Of equal scores the one in the first column wins, and then the one that was offered first.
  __device__ void offer(Score other, int at_row, int at_column) {
    if (other > score || (other == score && at_column < column)) score = other, row = at_row, column = at_column;
  }
};

// The last of `count` rising values, `stride` apart, that is at most `value`.
__device__ inline int last_not_above(const i64* values, int stride, int count, i64 value) {
  int low = 0;
  for (int high = count; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (values[i64(middle) * stride] <= value) low = middle;
    else high = middle;
  }
  return low;
}

template <typename Score>
struct Rules {
  static constexpr Score kMinusInf = -(Score(1) << (8 * sizeof(Score) - 2));
  int mode;
  Score gap_open, gap_extend;

  __device__ Score gap(int length) const { return length ? -gap_open - length * gap_extend : 0; }
  __device__ Score top(int column) const { return mode == kGlobal ? gap(column) : 0; }
  __device__ Score left(int row) const { return mode <= kInfix ? gap(row) : 0; }

  // A cell just left of those that are swept. No path enters there, but from the matrix's border.
  __device__ Score border(int row, int column, int low) const {
    return column == 0 && -row >= low ? left(row) : kMinusInf;
  }
};

template <typename Query, typename Target>
struct Letters {
  const Query* __restrict__ queries;
  const Target* __restrict__ targets;
  const int* __restrict__ table;
  int table_width;
};

// The cells that a traceback reads: those in the band, from row `top` on, of the columns after `left`.
// Columns overlap where they lie outside the band.
template <typename Score>
struct StoredCells {
  Score* cells;
  int top, left, stride;

  __device__ StoredCells(Score* cells, const Task& task, int top, int bottom, int left)
      : cells(cells), top(top), left(left),
        stride(int(min(min(i64(bottom), task.rows) - top, task.high - task.low) + 1)) {}

  __device__ Score& at(int row, int column) const { return cells[i64(column - left - 1) * stride + (row - top)]; }
};
