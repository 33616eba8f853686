// The way from float64 to bytes and back, around the products of genotypes.cu.
//
// A column is rounded to 63-bit integers, and each is cut into 8 signed bytes, its digits. All sums
// of digits are exact, so a result is rounded once and depends on neither the launch nor the GPU.
// Columns go in panels of `width`, 1 or 8, which are padded with zeros. The steps are `measure`,
// `cut`, a product, and `finish`. Without `centres` the calls are not centred.
#include "common/types.cuh"

[[maybe_unused]] constexpr int kThreads = 256;
[[maybe_unused]] constexpr u64 kHalfDigits = 0x8080808080808080ULL;

// A column's largest magnitude, among which NaN is the largest, and the sum that centring needs.
struct Summary {
  double largest, total;

  __device__ void add(Summary other) {
    if (__double_as_longlong(other.largest) > __double_as_longlong(largest))
      largest = other.largest;
    total += other.total;
  }

  // Adds up the lanes that are equal modulo `width`.
  __device__ void add_lanes(int width) {
    for (int apart = kWarp / 2; apart >= width; apart /= 2)
      add({__shfl_xor_sync(kWholeWarp, largest, apart), __shfl_xor_sync(kWholeWarp, total, apart)});
  }

  __device__ int exponent() const { return int(__double_as_longlong(largest) >> 52); }

  // Times 2 to this power, the column lies within 2^62.
  __device__ int headroom() const { return 1084 - exponent(); }
};

// An entry's value, and what a missing call adds for it. A marker that does not vary has a centre
// of 1 or -1, and must add nothing.
struct Entry {
  double value, offset;

  __device__ Entry(double given, const double* centres, i64 row) : value(given), offset(given) {
    if (!centres) return;
    value = fabs(centres[row]) < 1 ? given : 0;
    offset = value * centres[row];
  }
};

// The grid is (parts of the rows, panels), and `parts` is (padded columns, parts, 2).
__global__ void measure(const double* __restrict__ values, i64 rows, int columns, int width,
                        const double* __restrict__ centres, double* __restrict__ parts) {
  __shared__ Summary of_warps[kThreads / kWarp][8];
  const i64 column = i64(blockIdx.y) * width + threadIdx.x % width;
  Summary summary{0, 0};
  if (column < columns)
    for (i64 row = global_thread() / width; row < rows; row += grid_threads() / width) {
      const Entry entry(values[row * columns + column], centres, row);
      summary.add({fabs(entry.value), entry.offset});
    }
  summary.add_lanes(width);
  if (threadIdx.x % kWarp < width) of_warps[threadIdx.x / kWarp][threadIdx.x % kWarp] = summary;
  __syncthreads();
  if (threadIdx.x >= width) return;
  for (int warp = 1; warp < kThreads / kWarp; ++warp) summary.add(of_warps[warp][threadIdx.x]);
  reinterpret_cast<Summary*>(parts)[column * gridDim.x + blockIdx.x] = summary;
}

// `digits` is (panels, groups of 32 rows, width, lanes), as mma wants its operand B: lane / 4 is
// the digit. The rows are in the order in which the product's codes fall out of their words. With
// `gaps`, a group has `width` more columns, of the offsets. The grid's second axis is the panels.
// This also fills `summaries`, and zeroes the panel's `sum_count` sums.
__global__ void cut(const double* __restrict__ values, i64 rows, int columns, int width,
                    const double* __restrict__ centres, bool over_animals, bool gaps, i64 groups,
                    const double* __restrict__ parts, int part_count,
                    double* __restrict__ summaries, u64* __restrict__ digits,
                    i64* __restrict__ sums, i64 sum_count) {
  for (i64 i = global_thread(); i < sum_count; i += grid_threads())
    sums[blockIdx.y * sum_count + i] = 0;
  const int lane = threadIdx.x % kWarp, quad = lane % 4;
  const i64 warp = global_thread() / kWarp, group = warp / width;
  const i64 column = i64(blockIdx.y) * width + warp % width;
  if (group >= groups) return;
  Summary summary{0, 0};
  for (int part = lane; part < part_count; part += kWarp)
    summary.add(reinterpret_cast<const Summary*>(parts)[column * part_count + part]);
  summary.add_lanes(1);
  if (group == 0 && lane == 0) reinterpret_cast<Summary*>(summaries)[column] = summary;

  // Each lane converts one entry: the one for its quad's byte number lane / 4.
  const int half = lane / 16, byte = lane / 4 % 4;
  const i64 row = over_animals ? group / 4 * 128 + 64 * half + 16 * quad + 4 * byte + group % 4
                               : group * 32 + 16 * half + 8 * (byte / 2) + 2 * quad + byte % 2;
  const bool is_inside = row < rows && column < columns;
  const Entry entry(is_inside ? values[row * columns + column] : 0.0, centres, is_inside ? row : 0);
  for (int k = 0; k <= gaps; ++k) {
    const u64 whole = llrint(ldexp(k ? entry.offset : entry.value, summary.headroom()));
    const u64 balanced = (whole + kHalfDigits) ^ kHalfDigits;  // Its bytes run from -128 to 127.
    u64 fragment = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      fragment |= (__shfl_sync(kWholeWarp, balanced, 4 * i + quad) >> lane / 4 * 8 & 0xff) << 8 * i;
    const i64 first = ((blockIdx.y * groups + group) * (1 + gaps) + k) * width;
    digits[(first + warp % width) * kWarp + lane] = fragment;
  }
}

// `sums` is (panels, rows, width, 2): of the four low digits, and of the four high ones. Both are
// exact in a double for up to 4 million terms. With `gaps`, a row has `width` more pairs, for the
// missing calls. A column with NaN or infinity gives NaN.
__global__ void finish(const i64* __restrict__ sums, i64 rows, int columns, int width,
                       const double* __restrict__ centres, bool over_animals, bool gaps,
                       const double* __restrict__ summaries, double scale,
                       double* __restrict__ out) {
  const i64 row = global_thread() / columns, column = global_thread() % columns;
  if (row >= rows) return;
  const Summary summary = reinterpret_cast<const Summary*>(summaries)[column];
  const i64 set = (column / width * rows + row) * (1 + gaps);
  const i64* pair = sums + 2 * (set * width + column % width);
  auto sum = [&](int i) {
    return ldexp(fma(double(pair[2 * i + 1]), 0x1p32, double(pair[2 * i])), -summary.headroom());
  };
  double result = sum(0);
  if (centres && over_animals) {
    const double called = gaps ? summary.total - sum(width) : summary.total;
    result = fabs(centres[row]) < 1 ? result - centres[row] * called : 0;
  } else if (centres) {
    result -= summary.total;
  }
  out[global_thread()] = summary.exponent() == 0x7ff ? not_a_number() : scale * result;
}
