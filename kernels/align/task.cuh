// What the alignment kernels share. Rows are the query's letters.
// gpustat/align/_kernels/plan.py is the twin.
#include "common/reduce.cuh"

enum Mode { kGlobal, kInfix, kOverlap, kLocal };

struct Task {
  i64 query, rows, target, columns;
  i64 low, high;  // The band: the cells with low <= column - row <= high.
  i64 score, end_row, end_column;
  i64 row, column, value, in_gap;
  i64 steps;
  i64 matches, length, gaps;
};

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

// The cells that a traceback reads: rows from `top` on, of the columns after `left`.
template <typename Score>
struct StoredCells {
  Score* cells;
  int top, bottom, left;

  __device__ Score& at(int row, int column) const {
    return cells[i64(column - left - 1) * (bottom - top + 1) + (row - top)];
  }
};
