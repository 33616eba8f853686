// Draws with replacement from an Urn (see arguments.py), for replicates first to first + count.
// If COUNTED they are added to a tile, and otherwise listed as (data sets, replicates, slots).
#include "common/normals.cuh"
#include "resample/team_draws.cuh"
#include "resample/tile.cuh"

template <bool COUNTED>
struct Record {
  u32* out;
  i64 top;

  __device__ Record(u32* out, i64 resample, i64 count, i64 units, i64 first_row) : out(out) {
    top = COUNTED ? first_cell(resample / count, resample % count, count, units) + first_row * kWarp
                  : resample * units;
  }

  __device__ void operator()(u32 slot, u32 unit) const {
    if constexpr (COUNTED) {
      const i64 cell = top + i64(unit) * kWarp;
      atomicAdd(out + cell / 4, 1u << cell % 4 * 8);
    } else {
      out[top + slot] = unit;
    }
  }
};

// Each thread makes the draws of one block of the random stream.
template <bool COUNTED>
__global__ void draw_units(i64 data_sets, u32 slots, u32 choices, u64 key, u32 stream,
                           u32 stream_step, u32 first, i64 count, u32 per_word, bool stratified,
                           const int* __restrict__ lows, const int* __restrict__ sizes, i64 units,
                           i64 first_row, u32* __restrict__ out) {
  const u32 blocks = (slots - 1) / (4 * per_word) + 1, block = global_thread() % blocks;
  const i64 resample = global_thread() / blocks, data_set = resample / count;
  if (data_set >= data_sets) return;
  const Stream draws{key, u32(first + resample % count), u32(stream + data_set * stream_step)};
  const Record<COUNTED> record(out, resample, count, units, first_row);
  if (!stratified) return draw_block(draws, block, slots, choices, per_word, record);
  Words bounds;
#pragma unroll
  for (int i = 0; i < 4; ++i) bounds.word[i] = sizes[4 * block + i];
  const Words four = draws.below_each(bounds, block);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    if (const u32 slot = 4 * block + i; slot < slots) record(slot, lows[slot] + four.word[i]);
}

// Each thread makes a whole resample, since a slot inside a block depends on the one before it.
template <bool COUNTED>
__global__ void draw_blocks(i64 data_sets, u32 slots, u32 choices, u64 key, u32 stream,
                            u32 stream_step, u32 first, i64 count, u32 block_length, u32 restart,
                            u32 restart_attempt, i64 units, i64 first_row, u32* __restrict__ out) {
  const i64 resample = global_thread(), data_set = resample / count;
  if (data_set >= data_sets) return;
  const Stream draws{key, u32(first + resample % count), u32(stream + data_set * stream_step)};
  const Record<COUNTED> record(out, resample, count, units, first_row);
  u32 unit = 0;
  for (u32 done = 0; done < slots; done += 4) {
    const Words fresh = draws.below(choices, 0, done / 4);
    const Words chance = draws.philox(done / 4, restart_attempt);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool starts = (done + i) % block_length == 0 || chance.word[i] < restart;
      unit = starts ? fresh.word[i] : unit + 1 == slots ? 0 : unit + 1;
      if (done + i < slots) record(done + i, unit);
    }
  }
}

__device__ inline double2 exponential_pair(const Stream& stream, u32 block) {
  const Words bits = stream.philox(block, 0);
  return {-log(open_uniform(bits.word[0], bits.word[1])),
          -log(open_uniform(bits.word[2], bits.word[3]))};
}

// As (data sets, replicates, 2 * pairs).
__global__ void normal_draws(i64 data_sets, i64 pairs, u64 key, u32 stream, u32 stream_step,
                             u32 first, i64 count, bool exponential,
                             double* __restrict__ normals) {
  const i64 resample = global_thread() / pairs, data_set = resample / count;
  if (data_set >= data_sets) return;
  const Stream draws{key, u32(first + resample % count), u32(stream + data_set * stream_step)};
  const u32 block = global_thread() % pairs;
  const double2 pair = exponential ? exponential_pair(draws, block) : normal_pair(draws, block);
  normals[2 * global_thread()] = pair.x, normals[2 * global_thread() + 1] = pair.y;
}
