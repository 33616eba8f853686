// Labels dealt out to units, an arrangement to a thread. arguments.py explains Split, Urn and Choice.
#include "common/philox.cuh"
#include "resample/tile.cuh"

__global__ void split(u64 key, u32 units, i64 wanted_ones, int start, bool enumerated,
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
  for (u32 block = 0; wanted_ones >= 0 && ones != wanted_ones; ++block) {
    const Words picks = repairs.below(units, 0, block);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (ones == wanted_ones) break;
      const int lacking = ones < wanted_ones;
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
__global__ void enumerate_labels(const i64* __restrict__ choices, int steps, u32 ways, i64 units,
                                 u32 first, i64 count, int* __restrict__ cells) {
  const i64 r = global_thread();
  if (r >= count) return;
  const Column<int> labels{cells + first_cell(0, r, count, units)};
  u32 rank = first + r;
  for (const i64* choice = choices; choice < choices + 6 * steps; choice += 6) {
    const i64 start = choice[0], label = choice[2], rest = choice[3];
    u32 needed = choice[4], unlabelled = choice[5];
    for (i64 unit = start; needed; ++unit) {
      if (labels[unit] != rest) continue;
      const u32 with_it = u64(ways) * needed / unlabelled--;
      if (rank < with_it) labels[unit] = label, ways = with_it, --needed;
      else ways -= with_it, rank -= with_it;
    }
  }
}
