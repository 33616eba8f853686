// The cells of several alignments in one register, in the form that each generation of GPU is
// fastest at. Scores must stay within kMaxCell either way. A *step* is a number to add to cells.
#include "align/ptx.cuh"

#if !defined(GENERATION) && defined(__CUDA_ARCH__)
#define GENERATION __CUDA_ARCH__
#elif !defined(GENERATION)
#define GENERATION 900
#endif

[[maybe_unused]] constexpr int kMaxCell = 15000;

namespace cells {
#if GENERATION >= 900
// Two signed halves. Each function here is one DPX instruction.
constexpr int kWays = 2, kByteBias = 0;
__device__ inline u32 of(int low, int high) { return __byte_perm(low, high, 0x5410); }
__device__ inline u32 step(int value) { return of(value, value); }
__device__ inline int get(u32 x, int way) { return short(x >> 16 * way); }
__device__ inline u32 add(u32 x, u32 step) { return __vadd2(x, step); }
__device__ inline u32 max2(u32 x, u32 y) { return __vmaxs2(x, y); }
__device__ inline u32 max3(u32 x, u32 y, u32 z) { return __vimax3_s16x2(x, y, z); }
__device__ inline u32 max3_or_zero(u32 x, u32 y, u32 z) { return __vimax3_s16x2_relu(x, y, z); }
__device__ inline u32 add_max(u32 x, u32 step, u32 y) { return __viaddmax_s16x2(x, step, y); }
#else
#if GENERATION >= 800
// Two halves, raised so that both are positive. No carry then passes between them in a plain
// addition, and they compare as half-precision numbers do, for which there is a maximum.
constexpr int kWays = 2, kByteBias = 64, kRaised = 0x4000;
__device__ inline u32 of(int low, int high) { return __byte_perm(low + kRaised, high + kRaised, 0x5410); }
__device__ inline u32 step(int value) { return value * 0x10001u; }
__device__ inline int get(u32 x, int way) { return int(x >> 16 * way & 0xffff) - kRaised; }
__device__ inline u32 max2(u32 x, u32 y) { return max_half2(x, y); }
#else
// One alignment in all 32 bits, since no maximum works on halves.
constexpr int kWays = 1, kByteBias = 0;
__device__ inline u32 of(int low, int) { return low; }
__device__ inline u32 step(int value) { return value; }
__device__ inline int get(u32 x, int) { return x; }
__device__ inline u32 max2(u32 x, u32 y) { return max(int(x), int(y)); }
#endif
__device__ inline u32 add(u32 x, u32 step) { return x + step; }
__device__ inline u32 max3(u32 x, u32 y, u32 z) { return max2(max2(x, y), z); }
__device__ inline u32 max3_or_zero(u32 x, u32 y, u32 z) { return max2(max3(x, y, of(0, 0)), z); }
__device__ inline u32 add_max(u32 x, u32 step, u32 y) { return max2(x + step, y); }
#endif

__device__ inline u32 all(int value) { return of(value, value); }

// x plus byte k of each alignment's word. A byte holds a score from -64 to 63, plus kByteBias.
__device__ inline u32 add_byte(u32 x, u32 low, u32 high, int k) {
  const u32 scores = permute_with_sign(low, high, (kWays == 2 ? 0xc480 : 0x8880) + 0x1111 * k);
  return kByteBias ? x + scores + step(-kByteBias) : add(x, scores);
}

// For each alignment, x if its condition holds and otherwise y.
__device__ inline u32 where(bool low, bool high, u32 x, u32 y) {
  const u32 mask = (low ? 0xffffu : 0) | ((kWays == 2 ? high : low) ? 0xffff0000u : 0);
  return (x & mask) | (y & ~mask);
}
}  // namespace cells
