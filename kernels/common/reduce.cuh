// Reductions in a fixed order, so that a run repeats to the last bit.
#include "common/types.cuh"

// The sum over a team of TEAM lanes, in all of them.
template <int TEAM, typename T>
__device__ T team_sum(T value) {
#pragma unroll
  for (int bit = TEAM / 2; bit > 0; bit /= 2) value += __shfl_xor_sync(team_mask<TEAM>(), value, bit);
  return value;
}

template <int TEAM, typename T>
__device__ T team_max(T value) {
#pragma unroll
  for (int bit = TEAM / 2; bit > 0; bit /= 2)
    value = max(value, __shfl_xor_sync(team_mask<TEAM>(), value, bit));
  return value;
}

// The sum over a block of whole warps, in all of its threads.
template <typename T>
__device__ T block_sum(T value) {
  __shared__ T of_warp[kWarp];
  const int lane = threadIdx.x % kWarp, warps = blockDim.x / kWarp;
  value = team_sum<kWarp>(value);
  __syncthreads();  // An earlier call may still be reading.
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return team_sum<kWarp>(lane < warps ? of_warp[lane] : T(0));
}

// The maximum over a block of whole warps, in all of its threads. NaN is ignored.
template <typename T>
__device__ T block_max(T value) {
  __shared__ T of_warp[kWarp];
  const int lane = threadIdx.x % kWarp;
  value = team_max<kWarp>(value);
  __syncthreads();  // An earlier call may still be reading.
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return team_max<kWarp>(of_warp[lane % (blockDim.x / kWarp)]);
}
