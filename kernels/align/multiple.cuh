// What the kernels of multiple alignment share. See gpustat/align/_kernels/multiple/layout.py.
#include "common/types.cuh"

[[maybe_unused]] constexpr int kLinks = 4, kColumnBits = 18, kShareBits = 12;
[[maybe_unused]] constexpr int kColumnMask = (1 << kColumnBits) - 1, kWhole = 1 << kShareBits;

// The largest links seen, in falling order.
struct BestLinks {
  int at[kLinks] = {};

  __device__ void insert(int link) {
#pragma unroll
    for (int rank = 0; rank < kLinks; ++rank) {
      const int larger = max(at[rank], link);
      link = min(at[rank], link), at[rank] = larger;
    }
  }
};
