// A resample of single observations that is drawn where it is used, and never stored.
#include "common/philox.cuh"

// Calls visit(index) for each of a resample's draws, which the TEAM lanes share out.
template <int TEAM, typename Visit>
__device__ void for_each_draw(const Stream& stream, u32 size, Visit visit) {
  for (u32 block = threadIdx.x % TEAM; block < (size + 3) / 4; block += TEAM) {
    const Words draws = stream.below(size, 0, block);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (4 * block + i < size) visit(draws.word[i]);
  }
}
