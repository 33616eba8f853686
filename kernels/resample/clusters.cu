// Cluster mass and TFCE. arguments.py explains Clustering. A block takes a permutation from its
// highest level down, and its threads join the features of each level by union-find without locks.
// Sizes and masses are summed as integers, so the result does not depend on the threads' order.
#include "common/reduce.cuh"
#include "resample/score.cuh"

// A link never points to a higher index, so the minimum with its own index reads it atomically.
__device__ inline int root_of(int* links, int feature) {
  int root = feature;
  for (int next; (next = atomicMin(links + root, root)) != root;) root = next;
  if (root != feature) atomicMin(links + feature, root);
  return root;
}

// If another thread links the higher root first, what it linked to has to be joined as well.
__device__ inline void join(int* links, int a, int b) {
  for (a = root_of(links, a), b = root_of(links, b); a != b;) {
    const int high = max(a, b), low = min(a, b), earlier = atomicMin(links + high, low);
    if (earlier == high) return;
    a = earlier, b = low;
  }
}

// `products` is (permutations, factors, count), and `totals` gets each feature's mass or TFCE.
__global__ void cluster_scores(const double* __restrict__ products, int count, int factors,
                               int effects, double offset, double linear, double quadratic,
                               int side, double scale, bool both_signs, double floor,
                               double levels_per_unit, const double* __restrict__ height_sums,
                               const double* __restrict__ extents, const u32* __restrict__ starts,
                               const u32* __restrict__ neighbours, int* integers, u64* weights,
                               double* totals, double* __restrict__ maxima) {
  __shared__ int listed;
  const Score score{effects, offset, linear, quadratic, side};
  const i64 row = i64(blockIdx.x) * count;
  // A rank is 0 outside all clusters, and otherwise the level plus 1, with the feature's sign.
  int *ranks = integers + 3 * row, *links = ranks + count, *members = links + count;
  products += row * factors, weights += row, totals += row;

  double tallest = 0;
  int rank = 0;
  for (int f = threadIdx.x; f < count; f += blockDim.x) {
    const double value = score.of(products + f, count, factors);
    const double share = min(fabs(value), MAX_SCORE), ratio = scale * share / (1 - share);
    const bool is_member = (both_signs ? fabs(value) : value) > floor;
    const double height = !is_member ? 0 : effects == 1 ? sqrt(ratio) : ratio;
    const int unsigned_rank = is_member + int(min(height * levels_per_unit, MAX_LEVELS - 1.0));
    ranks[f] = value > 0 ? unsigned_rank : -unsigned_rank, links[f] = f, totals[f] = height;
    tallest = max(tallest, height), rank = max(rank, unsigned_rank);
  }
  if (threadIdx.x == 0) listed = 0;
  const double quantum = block_max(tallest) * count * 0x1p-62;  // The unit of a mass.
  rank = block_max(rank);

  double highest = 0;
  for (int earlier = 0; rank > 0;) {
    int next_rank = 0;
    for (int f = threadIdx.x; f < count; f += blockDim.x) {
      const int unsigned_rank = max(ranks[f], -ranks[f]);
      if (unsigned_rank < rank) next_rank = max(next_rank, unsigned_rank);
      if (unsigned_rank != rank) continue;
      members[atomicAdd(&listed, 1)] = f;
      weights[f] = levels_per_unit ? 1 : u64(ceil(totals[f] / quantum));
      totals[f] = 0;
    }
    next_rank = block_max(next_rank);
    const int so_far = listed;
    for (int k = earlier + threadIdx.x; k < so_far; k += blockDim.x) {
      const int f = members[k], sign = ranks[f] > 0 ? 1 : -1;
      for (u32 entry = starts[f]; entry < starts[f + 1]; ++entry) {
        const int other = neighbours[entry], other_rank = sign * ranks[other];
        if (other_rank > rank || (other_rank == rank && other < f)) join(links, f, other);
      }
    }
    __syncthreads();
    // Whatever has just ceased to be a root hands its weight to its cluster's root.
    for (int k = threadIdx.x; k < so_far; k += blockDim.x) {
      const int f = members[k], root = root_of(links, f);
      if (root != f && weights[f]) atomicAdd(weights + root, weights[f]), weights[f] = 0;
    }
    __syncthreads();
    const double span =
        levels_per_unit ? height_sums[rank - 1] - height_sums[max(next_rank - 1, 0)] : 0;
    for (int k = threadIdx.x; k < so_far; k += blockDim.x) {
      const int f = members[k];
      const u64 weight = weights[links[f]];
      totals[f] += levels_per_unit ? span * extents[weight] : weight * quantum;
      highest = max(highest, totals[f]);
    }
    __syncthreads();
    earlier = so_far, rank = next_rank;
  }
  highest = block_max(highest);
  if (threadIdx.x == 0) maxima[blockIdx.x] = highest;
}
