// The CUDA C++ device dialect for g++. A name absent here and from `instructions`
// is a compile error.
#include <math.h>
#include <string.h>
#include <type_traits>
#include <utility>

#define __global__ __attribute__((noinline))
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// All fibers share one OS thread, and `extern thread_local` is valid where `extern static` is not.
#define __shared__ thread_local

struct uint3 { unsigned x, y, z; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) int2 { int x, y; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) double2 { double x, y; };
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

namespace sim {
using u64 = unsigned long long;
enum Index { kThread, kBlock, kBlockDim, kGridDim };
enum Op { kSyncWarp, kBallot, kShuffle, kShuffleUp, kShuffleDown, kShuffleXor, kExchange };
constexpr int kExchangeBytes = 64;

__attribute__((const)) uint3 index(Index which);
void barrier(int line);
u64 collective(Op op, unsigned mask, u64 value, int operand, int width, int line);
void atomic_access(void* address, int size, void* pc);
// Gives each lane of a warp the kExchangeBytes of all 32, as a matrix instruction needs. They last
// until the lane's next collective, and are read in a function that is SIM_UNCHECKED.
const char* exchange(const void* bytes, int line);
#define SIM_UNCHECKED __attribute__((no_sanitize("thread"), noinline))

template <class T> T shuffle(Op op, unsigned mask, T value, int operand, int width, int line) {
  static_assert(std::is_arithmetic_v<T>);
  union { u64 bits; T value; } word{0};
  word.value = value;
  word.bits = collective(op, mask, word.bits, operand, width, line);
  return word.value;
}

template <class T, class F>
__attribute__((no_sanitize("thread"), noinline)) T atomic(T* address, F update) {
#ifdef __SANITIZE_THREAD__  // Absent from a build without checks.
  atomic_access(address, sizeof(T), __builtin_return_address(0));
#endif
  T old = *address;
  *address = update(old);
  return old;
}

// Applies f to each signed 16-bit half, wrapping the result.
template <class F, class... U> unsigned halves(F f, U... words) {
  return (unsigned short)f(short(words)...) | unsigned((unsigned short)f(short(words >> 16)...)) << 16;
}

// A parameter as "<const pointer r | pointer w | value v><NumPy kind><bytes>".
template <class P> void describe_parameter(char*& out) {
  using Pointee = std::remove_pointer_t<P>;
  using T = std::remove_cv_t<Pointee>;
  *out++ = !std::is_pointer_v<P> ? 'v' : std::is_const_v<Pointee> ? 'r' : 'w';
  *out++ = std::is_same_v<T, bool> ? 'b' : std::is_floating_point_v<T> ? 'f'
         : std::is_signed_v<T> ? 'i' : std::is_unsigned_v<T> ? 'u' : 'V';
  out += __builtin_sprintf(out, "%d ", int(sizeof(T)));
}

template <class... P> void describe(void (*)(P...), char* out) { (describe_parameter<P>(out), ...); }

template <class... P, size_t... I>
__attribute__((no_sanitize("thread"))) void invoke(void (*kernel)(P...), void** args, std::index_sequence<I...>) {
  kernel(*static_cast<P*>(args[I])...);
}

template <class... P> void invoke(void (*kernel)(P...), void** args) {
  invoke(kernel, args, std::index_sequence_for<P...>{});
}
}  // namespace sim

#define threadIdx (sim::index(sim::kThread))
#define blockIdx (sim::index(sim::kBlock))
#define blockDim (sim::index(sim::kBlockDim))
#define gridDim (sim::index(sim::kGridDim))
constexpr int warpSize = 32;

#define SIM_LINE int line = __builtin_LINE()
inline void __syncthreads(SIM_LINE) { sim::barrier(line); }
inline void __syncwarp(unsigned mask = ~0u, SIM_LINE) { sim::collective(sim::kSyncWarp, mask, 0, 0, 32, line); }
inline unsigned __ballot_sync(unsigned mask, int vote, SIM_LINE) {
  return sim::collective(sim::kBallot, mask, vote != 0, 0, 32, line);
}
inline bool __any_sync(unsigned mask, int vote, SIM_LINE) { return __ballot_sync(mask, vote, line); }
inline bool __all_sync(unsigned mask, int vote, SIM_LINE) { return !__ballot_sync(mask, !vote, line); }
#define SIM_SHUFFLE(name, op)                                                                 \
  template <class T> auto name(unsigned mask, T value, int operand, int width = 32, SIM_LINE) { \
    return sim::shuffle(sim::op, mask, +value, operand, width, line);                         \
  }
SIM_SHUFFLE(__shfl_sync, kShuffle)
SIM_SHUFFLE(__shfl_up_sync, kShuffleUp)
SIM_SHUFFLE(__shfl_down_sync, kShuffleDown)
SIM_SHUFFLE(__shfl_xor_sync, kShuffleXor)

template <class A, class B> auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a || a != a ? b : a; }

#define SIM_ATOMIC(name, T, result) \
  inline T name(T* address, T value) { return sim::atomic(address, [value](T old) -> T { return result; }); }
SIM_ATOMIC(atomicAdd, int, unsigned(old) + value)
SIM_ATOMIC(atomicAdd, unsigned, old + value)
SIM_ATOMIC(atomicAdd, sim::u64, old + value)
SIM_ATOMIC(atomicAdd, float, old + value)
SIM_ATOMIC(atomicAdd, double, old + value)
SIM_ATOMIC(atomicMin, int, min(old, value))
SIM_ATOMIC(atomicMin, unsigned, min(old, value))
SIM_ATOMIC(atomicMin, sim::u64, min(old, value))
SIM_ATOMIC(atomicOr, unsigned, old | value)
SIM_ATOMIC(atomicMax, int, max(old, value))
SIM_ATOMIC(atomicMax, unsigned, max(old, value))
SIM_ATOMIC(atomicMax, sim::u64, max(old, value))

template <class T> T __ldg(const T* address) { return *address; }
inline unsigned __umulhi(unsigned a, unsigned b) { return sim::u64(a) * b >> 32; }
inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(sim::u64 a) { return __builtin_popcountll(a); }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

inline void sincospi(double x, double* sine, double* cosine) { sincos(M_PI * x, sine, cosine); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }

#define SIM_PACKED2(name, result) \
  inline unsigned name(unsigned x, unsigned y) { return sim::halves([](int a, int b) { return result; }, x, y); }
#define SIM_PACKED3(name, result)                                             \
  inline unsigned name(unsigned x, unsigned y, unsigned z) {                  \
    return sim::halves([](int a, int b, int c) { return result; }, x, y, z);  \
  }
SIM_PACKED2(__vadd2, a + b)
SIM_PACKED2(__vsub2, a - b)
SIM_PACKED2(__vmaxs2, max(a, b))
SIM_PACKED2(__vaddss2, min(max(a + b, -32768), 32767))
SIM_PACKED2(__vimax_s16x2_relu, max(max(a, b), 0))
SIM_PACKED3(__vimax3_s16x2, max(max(a, b), c))
SIM_PACKED3(__vimax3_s16x2_relu, max(max(max(a, b), c), 0))
SIM_PACKED3(__viaddmax_s16x2, max(short(a + b), c))
SIM_PACKED3(__viaddmax_s16x2_relu, max(max(short(a + b), c), 0))

// Each digit of `selector` picks one of the eight bytes of x and y.
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= unsigned((sim::u64(y) << 32 | x) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}
