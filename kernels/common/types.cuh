// NVRTC has no system headers. The launcher knows these names, so use them in signatures.
using i8 = signed char;
using u8 = unsigned char;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

// A few integers that travel with the launch, and so need no copy of their own.
template <int N>
struct Longs {
  i64 at[N];
};

[[maybe_unused]] constexpr int kWarp = 32;
[[maybe_unused]] constexpr u32 kWholeWarp = 0xffffffffu;

__device__ inline i64 global_thread() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline i64 grid_threads() { return i64(gridDim.x) * blockDim.x; }

// The mask of the calling thread's team: TEAM neighbouring lanes, a power of two.
template <int TEAM>
__device__ u32 team_mask() {
  return kWholeWarp >> (kWarp - TEAM) << (threadIdx.x % kWarp / TEAM * TEAM);
}

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }
__device__ inline double not_a_number() { return __longlong_as_double(0x7ff8000000000000LL); }
