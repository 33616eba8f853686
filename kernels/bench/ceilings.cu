// Loops that are bound by one resource each, and leave a result that can be verified.
#include "common/types.cuh"

constexpr int kChains = 8;  // Independent values a thread, so that no step waits for the last.

// Applies `step` to each of the thread's values `rounds` times, in registers.
template <typename T, typename Step>
__device__ void iterate(T* values, int rounds, Step step) {
  T chains[kChains];
#pragma unroll
  for (int k = 0; k < kChains; ++k) chains[k] = values[k * grid_threads() + global_thread()];
#pragma unroll 16
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int k = 0; k < kChains; ++k) chains[k] = step(chains[k]);
  }
#pragma unroll
  for (int k = 0; k < kChains; ++k) values[k * grid_threads() + global_thread()] = chains[k];
}

__global__ void multiply_add(double* values, int rounds, double factor, double term) {
  iterate(values, rounds, [=](double x) { return fma(x, factor, term); });
}

// Marsaglia's multiply-with-carry, which needs all 64 bits of each product.
__global__ void multiply_with_carry(u64* values, int rounds, u32 factor) {
  iterate(values, rounds, [=](u64 x) { return u64(u32(x)) * factor + (x >> 32); });
}

// On pairs of 16 bits, which Hopper adds and compares in one instruction.
__global__ void add_and_max(u32* pairs, int rounds, u32 terms, u32 floors) {
  iterate(pairs, rounds, [=](u32 x) { return __viaddmax_s16x2(x, terms, floors); });
}

// totals += terms. All of a thread's loads are in flight before its first store.
__global__ void accumulate(double* __restrict__ totals, const double* __restrict__ terms) {
  const i64 first = i64(blockIdx.x) * blockDim.x * kChains + threadIdx.x;
  double sums[kChains];
#pragma unroll
  for (int k = 0; k < kChains; ++k)
    sums[k] = totals[first + k * blockDim.x] + terms[first + k * blockDim.x];
#pragma unroll
  for (int k = 0; k < kChains; ++k) totals[first + k * blockDim.x] = sums[k];
}
