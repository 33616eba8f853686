// Subsets for permutation tests, one to a thread. A warp reads each observation together.
#include "common/philox.cuh"

// Calls visit(i, taken) for each observation in order. With `ways` 0 the subset is random;
// otherwise it is number stream.replicate among all `ways` of them.
template <typename Visit>
__device__ void for_each_decision(const Stream& stream, u32 size, u32 needed, u32 ways, Visit visit) {
  if (ways) {  // The subsets that hold an observation come before those that do not.
    u32 rank = stream.replicate;
    for (u32 i = 0; i < size; ++i) {
      const u32 with_it = u64(ways) * needed / (size - i);
      const bool taken = rank < with_it;
      if (taken) ways = with_it, --needed;
      else ways -= with_it, rank -= with_it;
      visit(i, taken);
    }
    return;
  }
  // Selection sampling: take an observation with probability needed / remaining.
  for (u32 done = 0; done < size; done += 4) {
    const Words draws = stream.below(size - done, 1, done / 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool taken = draws.word[i] < needed;
      needed -= taken;
      if (done + i < size) visit(done + i, taken);
    }
  }
}

template <int WIDTH>
__global__ void subset_sums(const double* __restrict__ all_terms, i64 data_sets, u32 size, u64 key,
                            u32 subset_size, u32 ways, u32 stream, u32 first, i64 count,
                            double* __restrict__ sums) {
  const i64 data_set = global_thread() / count, r = global_thread() % count;
  if (data_set >= data_sets) return;
  const double* terms = all_terms + data_set * WIDTH * size;
  double totals[WIDTH] = {};
  for_each_decision({key, u32(first + r), stream}, size, subset_size, ways, [&](u32 i, bool taken) {
#pragma unroll
    for (int term = 0; term < WIDTH; ++term) {
      const double value = terms[i64(term) * size + i];
      totals[term] += taken ? value : 0.0;
    }
  });
#pragma unroll
  for (int term = 0; term < WIDTH; ++term) sums[(data_set * WIDTH + term) * count + r] = totals[term];
}

// Writes the decisions themselves, as (size, replicates).
__global__ void subset_members(u32 size, u64 key, u32 subset_size, u32 ways, u32 stream, u32 first,
                               i64 count, bool* __restrict__ members) {
  const i64 r = global_thread();
  if (r >= count) return;
  for_each_decision({key, u32(first + r), stream}, size, subset_size, ways,
                    [&](u32 i, bool taken) { members[i * count + r] = taken; });
}
