// Kernels that end in a traced formula. The macro FORMULA reads `terms`, `constants` and
// `more_constants`, and sets OUTPUTS numbers in `outputs`. arguments.py explains Target.
#include "common/reduce.cuh"
#include "resample/team_draws.cuh"
#include "resample/totals.cuh"

__device__ inline void conclude(const double* terms, const double* constants,
                                const double* more_constants, double* target, i64 stride) {
  double outputs[OUTPUTS];
  FORMULA
#pragma unroll
  for (int k = 0; k < OUTPUTS; ++k) target[k * stride] = outputs[k];
}

// A thread takes an item of a row. The items of all rows are the same if `item_rows` is 1.
__global__ void apply(const double* __restrict__ items, i64 item_rows, i64 count, int width,
                      const double* __restrict__ constants, i64 rows, int constant_count,
                      const double* __restrict__ more_constants, int more_count,
                      double* __restrict__ results) {
  const i64 row = global_thread() / count, item = global_thread() % count;
  if (row >= rows) return;
  conclude(items + (row % item_rows * count + item) * width, constants + row * constant_count,
           more_constants + row * more_count, results + global_thread(), rows * count);
}

// A team sums a resample as it draws it. A block serves `per_block` replicates of one data set.
// If CACHE is not 0 it holds the values in shared memory, where scattered reads are cheap.
template <int WIDTH, bool PRODUCTS, int TEAM, int CACHE>
__global__ void drawn_moments(const double* __restrict__ all_values,
                              const double* __restrict__ constants, i64 data_sets, u32 size,
                              u32 per_word, u64 key, u32 stream, u32 stream_step, u32 first,
                              i64 count, int per_block, double* __restrict__ target, i64 columns,
                              i64 first_column) {
  const i64 blocks_per_set = (count + per_block - 1) / per_block;
  const i64 data_set = blockIdx.x / blocks_per_set, start = blockIdx.x % blocks_per_set * per_block;
  const double* values = all_values + data_set * WIDTH * size;
  __shared__ double cache[CACHE ? CACHE : 1];
  if constexpr (CACHE > 0) {
    for (u32 i = threadIdx.x; i < WIDTH * size; i += blockDim.x) cache[i] = values[i];
    __syncthreads();
  }
  const i64 stop = min(start + per_block, count);
  for (i64 r = start + threadIdx.x / TEAM; r < stop; r += blockDim.x / TEAM) {
    Totals<WIDTH, PRODUCTS> totals;
    const Stream draws{key, u32(first + r), u32(stream + data_set * stream_step)};
    for_each_draw<TEAM>(draws, size, per_word, [&](u32 index) {
      totals.add(1.0, CACHE ? cache + index * WIDTH : values + i64(index) * WIDTH);
    });
    totals.term[0] = size;
#pragma unroll
    for (int t = 1; t < totals.kTerms; ++t) totals.term[t] = team_sum<TEAM>(totals.term[t]);
    if (threadIdx.x % TEAM == 0)
      conclude(totals.term, constants + data_set * (WIDTH + 2 * totals.kTerms), nullptr,
               target + data_set * columns + first_column + r, data_sets * columns);
  }
}

extern __shared__ u32 label_words[];

// A thread draws the split that `split` would, and keeps its labels as bits in shared memory, all
// in a bank of its own. It then sums the values by label. arguments.py explains SplitTable.
template <bool BOTH>
__global__ void split_moments(const double* __restrict__ values,
                              const double* __restrict__ constants, i64 data_sets, int origins,
                              int words, u64 key, u32 units, int target_ones, int start,
                              bool enumerated, u32 coin_stream, u32 repair_stream, u32 first,
                              i64 count, double* __restrict__ target, i64 columns,
                              i64 first_column) {
  const i64 r = global_thread();
  if (r >= count) return;
  const auto labels = [&](u32 word) -> u32& {
    return label_words[word * blockDim.x + threadIdx.x];
  };
  const Stream coins{key, u32(first + r), coin_stream}, repairs{key, u32(first + r), repair_stream};

  int ones = 0;
  for (int block = 0; 4 * block < words; ++block) {
    const u32 same = enumerated ? coins.replicate : start > 0 ? ~0u : 0u;
    const Words tosses =
        start < 0 && !enumerated ? coins.philox(block, 0) : Words{{same, same, same, same}};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int word = 4 * block + i, left = int(units) - 32 * word;
      if (word >= words) break;
      const u32 bits = left >= 32 ? tosses.word[i] : tosses.word[i] & ~(~0u << left);
      labels(word) = bits, ones += __popc(bits);
    }
  }

  // A repair never overshoots, so the side that is too large stays the same.
  const u32 too_common = ones > target_ones ? ~0u : 0u;
  int to_move = target_ones < 0 ? 0 : abs(ones - target_ones);
  for (u32 block = 0; to_move; ++block) {
    const Words picks = repairs.below(units, 0, block);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      u32& word = labels(picks.word[i] / 32);
      const u32 moved = ~(word ^ too_common) & 1u << picks.word[i] % 32;
      if (moved && to_move) word ^= moved, --to_move;
    }
  }

  // All lanes read the same two values, which is one broadcast from the cache.
  const double2* pairs = reinterpret_cast<const double2*>(values);
  for (i64 data_set = 0; data_set < data_sets; ++data_set) {
    double sums[4] = {};
    for (int origin = 0; origin < origins; ++origin) {
      for (int word = 0; word < words; ++word, pairs += 16) {
        const u32 bits = origin ? ~labels(word) : labels(word);
        const auto add = [&](int bit, double value) {
          const double weight = bits >> bit & 1 ? 1.0 : 0.0;
          sums[0] = fma(weight, value, sums[0]);
          if constexpr (BOTH) {
            const double in_one = weight * value, in_zero = value - in_one;
            sums[1] = fma(in_one, value, sums[1]);
            sums[2] += in_zero, sums[3] = fma(in_zero, value, sums[3]);
          }
        };
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          const double2 pair = __ldg(pairs + i);
          add(2 * i, pair.x), add(2 * i + 1, pair.y);
        }
      }
    }
    conclude(sums, constants + 4 * data_set, nullptr,
             target + data_set * columns + first_column + r, data_sets * columns);
  }
}
