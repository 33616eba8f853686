// Whether a query and a target share a segment without gaps that reaches their threshold.
// The twin is gpustat/align/_kernels/gapless/cpu.py.
//
// A block holds the scores of one strip of the queries at a time, and each of its warps sweeps two
// targets through it. A step takes two letters, whose scores are added as bytes, four to a word.
#include "align/cells.cuh"

constexpr int kThreads = 256, kRows = 16, kCodes = 32, kPad = kCodes - 1, kMaxThreshold = 255;

// Each of the two scores is raised by 32, so that no carry passes between the bytes of their sums.
// Where the cells take signed bytes, the first is raised by 64 more and the sum's top bit is flipped.
constexpr int kRaised = 32, kFirstRaised = cells::kByteBias ? 32 : 96;
constexpr u32 kFlipped = cells::kByteBias ? 0 : 0x80808080;

struct Strip {
  uint4 first[kCodes][kWarp], second[kCodes][kWarp];

  __device__ void fill(const int* codes, const i8* table) {
    for (int at = threadIdx.x; at < kCodes * kWarp; at += kThreads) {
      const int code = at / kWarp, lane = at % kWarp;
      const int* letters = codes + lane * (kRows + 1);
      u32 firsts[4] = {}, seconds[4] = {};
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        firsts[i / 4] |= u32(table[i64(letters[i]) * kCodes + code] + kFirstRaised) << i % 4 * 8;
        seconds[i / 4] |= u32(table[i64(letters[i + 1]) * kCodes + code] + kRaised) << i % 4 * 8;
      }
      first[code][lane] = make_uint4(firsts[0], firsts[1], firsts[2], firsts[3]);
      second[code][lane] = make_uint4(seconds[0], seconds[1], seconds[2], seconds[3]);
    }
  }
};

struct Target {
  const u8* letters;
  int length;

  __device__ void scores(const Strip& strip, int j, int lane, u32 (&words)[4]) const {
    const uint4 a = strip.first[j < length ? letters[j] : kPad][lane];
    const uint4 b = strip.second[j + 1 < length ? letters[j + 1] : kPad][lane];
    words[0] = (a.x + b.x) ^ kFlipped, words[1] = (a.y + b.y) ^ kFlipped;
    words[2] = (a.z + b.z) ^ kFlipped, words[3] = (a.w + b.w) ^ kFlipped;
  }
};

// `low` is the longer target. The last lane trades its cells with `edge` for those of the strip before.
__device__ inline u32 best_segments(const Strip& strip, Target low, Target high, bool goes_on, bool has_edge,
                                    uint2* edge) {
  const int lane = threadIdx.x % kWarp;
  const u32 zero = cells::all(0);
  u32 rows[kRows], best = zero;
#pragma unroll
  for (int i = 0; i < kRows; ++i) rows[i] = zero;
  // A segment that has reached every threshold may start afresh, so no cell overflows.
  const auto from_above = [&](u32 cell) {
    cell = __shfl_sync(kWholeWarp, cell, (lane + kWarp - 1) % kWarp);
    return cells::where(goes_on && cells::get(cell, 0) < kMaxThreshold,
                        goes_on && cells::get(cell, 1) < kMaxThreshold, cell, zero);
  };
  for (int j = 0; j < low.length; j += 2) {
    u32 lows[4], highs[4];
    low.scores(strip, j, lane, lows), high.scores(strip, j, lane, highs);
    uint2 leaving = make_uint2(rows[kRows - 2], rows[kRows - 1]);
    if (lane == kWarp - 1) {
      const uint2 earlier = has_edge ? edge[j] : leaving;
      edge[j] = leaving, leaving = earlier;
    }
    const u32 entering[] = {from_above(leaving.x), from_above(leaving.y)};
#pragma unroll
    for (int i = kRows - 1; i >= 0; --i) {
      const u32 before = i < 2 ? entering[i % 2] : rows[i < 2 ? 0 : i - 2];
      rows[i] = cells::max2(cells::add_byte(before, lows[i / 4], highs[i / 4], i % 4), zero);
      if (i % 4 == 0) best = cells::max3(best, rows[i], rows[i + 1]);
    }
  }
  return best;
}

// `order` lists the targets that are not empty, by falling length. The warp that has its entries 2 w
// and 2 w + 1 owns `edges` from `edge_starts[w]`: an edge for each step of either pass, alternately.
__global__ void __launch_bounds__(kThreads)
gapless_filter(const int* lane_codes, const i64* lane_queries, const i64* lane_thresholds, i64 lane_count,
               const i8* table, const u8* __restrict__ letters, const i64* starts, const i64* order, i64 count,
               const i64* thresholds, const i64* edge_starts, u32* edges, i64 target_count, bool* passed) {
  __shared__ Strip strip;
  const i64 warp = global_thread() / kWarp;
  for (i64 first = 0; first < lane_count; first += kWarp) {
    __syncthreads();
    strip.fill(lane_codes + first * (kRows + 1), table);
    __syncthreads();
    const i64 lane = first + threadIdx.x % kWarp, query = lane_queries[lane];
    const bool goes_on = lane > 0 && lane_queries[lane - 1] == query;
    for (i64 rank = 2 * warp; rank < min(2 * warp + 2, count); rank += cells::kWays) {
      const i64 low = order[rank], high = order[min(rank + cells::kWays - 1, count - 1)];
      const auto target = [&](i64 k) { return Target{letters + starts[k], int(starts[k + 1] - starts[k])}; };
      uint2* edge = reinterpret_cast<uint2*>(edges) + edge_starts[warp] + rank % 2;
      const u32 best = best_segments(strip, target(low), target(high), goes_on, first > 0, edge);
      for (int way = 0; way < cells::kWays; ++way) {
        const i64 number = way ? high : low, threshold = min(lane_thresholds[lane] + thresholds[number], i64(kMaxThreshold));
        const u32 passing = __ballot_sync(kWholeWarp, query >= 0 && cells::get(best, way) >= threshold);
        // Of the lanes that pass, each query's first writes for it.
        const u32 earlier = passing & (1u << threadIdx.x % kWarp) - 1;
        const bool is_first = !earlier || lane_queries[first + 31 - __clz(earlier)] != query;
        if (passing >> threadIdx.x % kWarp & 1 && is_first) passed[query * target_count + number] = true;
      }
    }
  }
}
