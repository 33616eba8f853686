// Instructions that CUDA C++ lacks. tests/cusim/instructions/alignment.h has their twins.
#include "common/types.cuh"

#ifdef __CUDA_ARCH__
namespace alignment_ptx {
// As __byte_perm, but a digit of 8 or more spreads the sign of the byte that it picks.
__device__ inline u32 permute_with_sign(u32 x, u32 y, u32 selector) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(x), "r"(y), "r"(selector));
  return result;
}

#if __CUDA_ARCH__ >= 800
__device__ inline u32 max_half2(u32 x, u32 y) {
  u32 result;
  asm("max.f16x2 %0, %1, %2;" : "=r"(result) : "r"(x), "r"(y));
  return result;
}
#endif

// Only ticks a profiler's counter, but ptxas moves no instruction across it.
__device__ inline void scheduling_fence() { asm volatile("pmevent 1;"); }

// The compiler no longer knows where the value came from, so it keeps it in a register.
__device__ inline u32 hidden(u32 value) {
  asm("" : "+r"(value));
  return value;
}

__device__ inline const u8* hidden(const u8* in_shared_memory) {
  return static_cast<const u8*>(__cvta_shared_to_generic(hidden(u32(__cvta_generic_to_shared(in_shared_memory)))));
}

// For what other blocks write or read while this one runs. These pass the first-level cache by.
__device__ inline void memory_fence() { __threadfence(); }
template <typename T>
__device__ T load_fresh(T* address) { return *static_cast<volatile T*>(address); }
template <typename T>
__device__ void store_fresh(T* address, T value) { *static_cast<volatile T*>(address) = value; }
}  // namespace alignment_ptx
#endif

using namespace alignment_ptx;
