// The PTX instructions that feed int8 tensor cores. Cards have them from sm_80 on; a kernel that
// uses them compiles for older ones, but must not be launched there.
#include "common/types.cuh"

#ifdef __CUDA_ARCH__  // The simulator has its own.
#if __CUDA_ARCH__ >= 800
#define PTX(...) asm volatile(__VA_ARGS__)
#else
#define PTX(...) __trap()
#endif

namespace ptx {

__device__ inline u32 shared_address(void* pointer) { return __cvta_generic_to_shared(pointer); }

// Starts a copy of 16 bytes. With READ_AHEAD, L2 also fetches the 256 bytes around them.
template <bool READ_AHEAD>
__device__ inline void copy_async(u32 to, const uint4* from) {
  if constexpr (READ_AHEAD)
    PTX("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
  else
    PTX("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// Makes one group of the copies that this thread has started since the last.
__device__ inline void commit_copies() { PTX("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the latest PENDING.
template <int PENDING>
__device__ inline void wait_for_copies() {
  PTX("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Four matrices of 8 rows by 16 bytes. Lane l gives the address of row l % 8 of matrix l / 8.
template <bool TRANSPOSED>
__device__ inline void load_matrices(u32 (&to)[4], u32 from) {
  if constexpr (TRANSPOSED)
    PTX("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
  else
    PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
}

// sums (16 x 8) += a (16 x 32) b (32 x 8), in signed bytes. A lane is (row = lane / 4,
// quad = lane % 4). Of the 32 summed places it holds 8: four bytes in each of two halves.
// It is not volatile, so that the compiler may interleave it with the loads.
__device__ inline void multiply_add(int (&sums)[4], uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#endif
}

// sum + the dot product of the four signed bytes of a and b, which every card has.
__device__ inline int dot_bytes(u32 a, u32 b, int sum) { return __dp4a(int(a), int(b), sum); }

}  // namespace ptx
#undef PTX
#endif
