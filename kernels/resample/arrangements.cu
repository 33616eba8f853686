// Arrangements of labels on units, one to a thread.
// arguments.py explains Split, Urn and EnumerationStep.
#include "common/philox.cuh"
#include "resample/tile.cuh"

__global__ void split(u64 key, u32 units, i64 target_ones, int start, bool enumerated,
                      u32 coin_stream, u32 repair_stream, u32 first, i64 count,
                      u8* __restrict__ cells) {
  const i64 r = global_thread();
  if (r >= count) return;
  const Column<u8> labels{cells + first_cell(0, r, count, units)};
  const Stream coins{key, u32(first + r), coin_stream}, repairs{key, u32(first + r), repair_stream};
  i64 ones = start > 0 ? units : 0;
  for (u32 done = 0; start < 0 && done < units; done += 128) {
    const Words words = coins.philox(done / 128, 0);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      u32 bits = enumerated ? coins.replicate : words.word[i];
      for (u32 unit = done + 32 * i; unit < min(done + 32 * (i + 1), units); ++unit, bits >>= 1)
        labels[unit] = bits & 1, ones += bits & 1;
    }
  }
  for (u32 block = 0; target_ones >= 0 && ones != target_ones; ++block) {
    const Words picks = repairs.below(units, 0, block);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (ones == target_ones) break;
      const int lacking = ones < target_ones;
      ones += lacking - labels[picks.word[i]];
      labels[picks.word[i]] = lacking;
    }
  }
}

// Fisher-Yates shuffles, as (units, replicates): a unit trades with the one that it draws.
template <typename Label>
__global__ void shuffle(const Label* __restrict__ labels, u32 units, const int* __restrict__ lows,
                        const int* __restrict__ sizes, u64 key, u32 stream, u32 first, i64 count,
                        Label* shuffled) {
  const i64 r = global_thread();
  if (r >= count) return;
  const Stream draws{key, u32(first + r), stream};
  for (u32 done = 0; done < units; done += 4) {
    Words bounds;
#pragma unroll
    for (int i = 0; i < 4; ++i) bounds.word[i] = sizes[done + i];
    const Words four = draws.below_each(bounds, done / 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const i64 unit = done + i, other = lows[unit] + four.word[i];
      if (unit >= units) break;
      if (other != unit) shuffled[unit * count + r] = shuffled[other * count + r];
      shuffled[other * count + r] = labels[unit];
    }
  }
}

// The arrangements in which a unit gets the label come before those in which it does not.
__global__ void enumerate_labels(const i64* __restrict__ steps, int n_steps, u32 remaining,
                                 i64 units, u32 first, i64 count, int* __restrict__ cells) {
  const i64 r = global_thread();
  if (r >= count) return;
  const Column<int> labels{cells + first_cell(0, r, count, units)};
  u32 rank = first + r;
  for (const i64* step = steps; step < steps + 6 * n_steps; step += 6) {
    const i64 start = step[0], label = step[2], rest = step[3];
    u32 needed = step[4], unlabelled = step[5];
    for (i64 unit = start; needed; ++unit) {
      if (labels[unit] != rest) continue;
      const u32 with_it = u64(remaining) * needed / unlabelled--;
      if (rank < with_it) labels[unit] = label, remaining = with_it, --needed;
      else remaining -= with_it, rank -= with_it;
    }
  }
}
