// Forward and Backward of a pair HMM. The twin is gpustat/align/_kernels/multiple/cpu/posteriors.py.
//
// A warp takes one sequence and one anchor. Its lanes hold neighbouring columns of a row, and find
// the gaps along the row by a scan. Backward is Forward from the other corner.
#include "align/multiple.cuh"
#include "common/reduce.cuh"

constexpr int kThreads = 128, kGaps = 3, kCodes = 32, kOddsShift = 19, kLeastOdds = (127 - 9) << 23;
constexpr float kCeiling = 0x1p44f, kMinPosterior = 0.01f;

// The lane before's value, where lane 0 takes what the last lane had in the call before.
__device__ inline float from_left(float value, float& carried) {
  const float rotated = __shfl_sync(kWholeWarp, value, (threadIdx.x + kWarp - 1) % kWarp);
  const float result = threadIdx.x % kWarp ? rotated : carried;
  carried = rotated;
  return result;
}

// For each lane, the sum of the matches to its left, each shrunk by `extend` for every step.
__device__ inline float gap_along_row(float match, float extend, float& carried) {
  const int lane = threadIdx.x % kWarp;
  if (lane == 0) match += extend * carried;
#pragma unroll
  for (int by = 1; by < kWarp; by *= 2, extend *= extend) {
    const float earlier = __shfl_up_sync(kWholeWarp, match, by);
    if (lane >= by) match += extend * earlier;
  }
  return from_left(match, carried);
}

// Writes the largest links of all lanes. No two are equal, unless they are 0.
__device__ inline void store_best(BestLinks best, int* links, i64 letters) {
  for (int rank = 0; rank < kLinks; ++rank) {
    const int top = team_max<kWarp>(best.at[0]);
    if (top == 0) return;
    if (best.at[0] != top) continue;
    links[rank * letters] = top;
#pragma unroll
    for (int k = 0; k < kLinks; ++k) best.at[k] = k + 1 < kLinks ? best.at[(k + 1) % kLinks] : 0;
  }
}

// `links` starts as zeros. Each of the `warps` owns `size` floats of `scratch`.
__global__ void __launch_bounds__(kThreads, 4)
link_anchors(const u8* __restrict__ codes, const i64* starts, const i64* anchors, const i64* offsets,
             i64 anchor_count, const u8* __restrict__ odds, const float* __restrict__ gaps,
             const float* __restrict__ overhangs, const float* unaligned, i64 first_task, i64 stop_task, i64 warps,
             float* scratch, i64 size, int* links, i64 letters) {
  const i64 warp = global_thread() / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (warp >= warps) return;
  for (i64 task = first_task + warp; task < stop_task; task += warps) {
    const i64 sequence = task / anchor_count, anchor = anchors[task % anchor_count];
    const i64 offset = offsets[task % anchor_count];
    const int height = starts[anchor + 1] - starts[anchor], width = starts[sequence + 1] - starts[sequence];
    const u8* text = codes + starts[sequence];
    float *cells = scratch + warp * size, *ups = cells + width;
    float *scales = ups + kGaps * width, *forward = scales + height;
    double normaliser = 0;  // It turns the product of the two passes' scaled cells into a probability.
    for (int is_backward = 0; is_backward < 2; ++is_backward) {
      __syncwarp();
      for (int t = lane; t < (kGaps + 1) * width; t += kWarp) cells[t] = 0;
      __syncwarp();
      float unit = kCeiling, scale = 1, total = 0;
      for (int done = 0; done < height; ++done) {
        const int i = is_backward ? height - 1 - done : done;
        const float begin = unit * overhangs[done], factor = min(normaliser, 1e38);
        float last_cell = 0, last_left[kGaps] = {}, peak = 0, ending = 0;
        BestLinks best;
        for (int t = lane; t - lane < width; t += kWarp) {
          const bool is_inside = t < width;
          const int j = is_backward ? width - 1 - t : t;
          float before = from_left(is_inside ? cells[t] * scale : 0, last_cell), match = 0;
          if (is_inside) {
            before += begin * overhangs[t];
            match = before * __uint_as_float((odds[(offset + i) * kCodes + text[j]] << kOddsShift) + kLeastOdds);
          }
          float cell = match;
#pragma unroll
          for (int gap = 0; gap < kGaps; ++gap) {
            const float open = gaps[2 * gap], extend = gaps[2 * gap + 1];
            const float left = gap_along_row(match, extend, last_left[gap]);
            if (!is_inside) continue;
            const float up = ups[gap * width + t] * scale;
            cell += open * (up + left), ups[gap * width + t] = match + extend * up;
          }
          if (!is_inside) continue;
          cells[t] = cell, peak = max(peak, match);
          if (is_backward) {
            const float posterior = forward[i64(i) * width + j] * match * factor;
            if (posterior > kMinPosterior) best.insert(int(min(posterior, 1.f) * kWhole + 0.5f) << kColumnBits | j + 1);
          } else {
            forward[i64(i) * width + j] = before;
            ending += match * overhangs[width - 1 - t];
          }
        }
        if (!is_backward) {
          if (lane == 0) scales[i] = scale;
          total = total * scale + ending * overhangs[height - 1 - i];
        }
        scale = kCeiling / max(team_max<kWarp>(peak), kCeiling);
        unit *= scale;
        if (is_backward) {
          normaliser *= scales[i] / scale;
          store_best(best, links + sequence * kLinks * letters + offset + i, letters);
        }
      }
      total = team_sum<kWarp>(total) + unit / scale * unaligned[task % anchor_count];
      normaliser = 1 / (double(total) * kCeiling);
    }
  }
}
