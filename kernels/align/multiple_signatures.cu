// Distances between signatures. The twin is gpustat/align/_kernels/multiple/cpu/signatures.py.
// A block takes a square of pairs, and a word holds four entries.
#include "common/types.cuh"

constexpr int kTile = 16, kPriorEntries = 8;

// The top bit of each byte that is not 0.
__device__ inline u32 nonzero_bytes(u32 word) { return ((word & 0x7f7f7f7fu) + 0x7f7f7f7fu | word) & 0x80808080u; }

__global__ void __launch_bounds__(kTile* kTile)
compare_signatures(const u32* signatures, i64 words, const i64* rows, const i64* columns, i64 row_count,
                   i64 column_count, float* distances) {
  __shared__ u32 of_rows[kTile][kTile + 1], of_columns[kTile][kTile + 1];
  const int x = threadIdx.x, y = threadIdx.y;
  const i64 first_row = i64(blockIdx.x) * kTile, first_column = i64(blockIdx.y) * kTile;
  const u32* row = signatures + rows[min(first_row + y, row_count - 1)] * words;
  const u32* column = signatures + columns[min(first_column + y, column_count - 1)] * words;
  int count = kPriorEntries, different = kPriorEntries;
  for (i64 at = x; at < words; at += kTile) {
    __syncthreads();
    of_rows[y][x] = row[at], of_columns[y][x] = column[at];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kTile; ++k) {
      const u32 first = of_rows[y][k], second = of_columns[x][k];
      const u32 shared = nonzero_bytes(~first) & nonzero_bytes(~second);  // A blank has every bit set.
      count += __popc(shared), different += __popc(shared & nonzero_bytes(first ^ second));
    }
  }
  if (first_row + y < row_count && first_column + x < column_count)
    distances[(first_row + y) * column_count + first_column + x] = double(different) / count;
}
