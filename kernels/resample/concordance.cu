// Rank correlations of pairs that a tile counts, a replicate to a thread.
// arguments.py explains RankedPairs.
#include "resample/tile.cuh"

// One thread's counter for each level of y. It also serves as a Fenwick tree of prefix sums.
struct Table {
  int* top;
  i64 stride, levels;

  __device__ int& operator[](i64 level) const { return top[level * stride]; }

  __device__ int count_below(i64 level) const {
    int count = 0;
    for (i64 node = level; node; node &= node - 1) count += (*this)[node];
    return count;
  }

  __device__ void insert(i64 level, int count) const {
    for (i64 node = level + 1; node <= levels; node += node & -node) (*this)[node] += count;
  }
};

// Twice a level's centred midrank: the count below it minus the count above it.
__device__ inline int centred_rank(int below, int here, int size) {
  return below - (size - below - here);
}

// What a level adds to a variance: its untied pairs, or its squared ranks.
template <bool KENDALL>
__device__ double variance_term(int below, int here, int size) {
  const double rank = centred_rank(below, here, size);
  return here * (KENDALL ? below : rank * rank);
}

// Finds the covariance and the two variances, unscaled, as (data sets, 3, replicates). They are
// those of the signs of all differences for Kendall, and else of the midranks.
template <bool KENDALL>
__global__ void concordance(const int* __restrict__ rows, const int* __restrict__ x,
                            const int* __restrict__ y, i64 levels, i64 data_sets, i64 pairs,
                            const u8* __restrict__ cells, i64 draw_sets, i64 units, i64 count,
                            int* __restrict__ zeroed_tables, double* __restrict__ sums) {
  const i64 data_set = global_thread() / count, r = global_thread() % count;
  if (data_set >= data_sets) return;
  const Column<const u8> counts{cells + first_cell(data_set % draw_sets, r, count, units)};
  const Table table{zeroed_tables + global_thread(), data_sets * count, levels};
  const i64 begin = data_set * pairs, end = begin + pairs;

  int size = 0, below = 0;
  for (i64 i = begin; i < end; ++i) table[y[i]] += counts[rows[i]], size += counts[rows[i]];
  // The table becomes y's ranks, or an empty tree of the pairs with lesser x.
  double covariance = 0, x_spread = 0, y_spread = 0;
  for (i64 level = 0; level < levels; ++level) {
    const int here = table[level];
    y_spread += variance_term<KENDALL>(below, here, size);
    table[level] = KENDALL ? 0 : centred_rank(below, here, size);
    below += here;
  }

  below = 0;
  for (i64 start = begin, stop = begin; start < end; start = stop) {
    int here = 0;
    double y_total = 0;
    for (; stop < end && x[stop] == x[start]; ++stop) {
      // For Kendall, the earlier pairs with a lesser y, less those with a greater one.
      const int level = y[stop];
      const int score =
          KENDALL ? table.count_below(level) - below + table.count_below(level + 1) : table[level];
      here += counts[rows[stop]];
      y_total += double(counts[rows[stop]]) * score;
    }
    if constexpr (KENDALL)
      for (i64 i = start; i < stop; ++i) table.insert(y[i], counts[rows[i]]);
    covariance += KENDALL ? y_total : y_total * centred_rank(below, here, size);
    x_spread += variance_term<KENDALL>(below, here, size);
    below += here;
  }
  double* out = sums + 3 * data_set * count + r;
  out[0] = covariance, out[count] = x_spread, out[2 * count] = y_spread;
}
