// Normal draws for each member of each series: the twin of `_draw` in
// gpustat/kalman/_kernels/ensemble/cpu.py.
#include "common/normals.cuh"

__global__ void draw_normals(u64 key, i64 first_series, const i64* first_blocks, i64 series_count,
                             i64 members, i64 count, double* normals) {
  const i64 pairs = (count + 1) / 2, row = global_thread() / pairs, k = global_thread() % pairs;
  const i64 series = row / members;
  if (series >= series_count) return;
  const Stream stream{key, u32(row % members), u32(first_series + series)};
  const double2 pair = normal_pair(stream, u32(first_blocks[series] + k));
  normals[row * count + 2 * k] = pair.x;
  if (2 * k + 1 < count) normals[row * count + 2 * k + 1] = pair.y;
}
