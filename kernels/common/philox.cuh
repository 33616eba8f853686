// Counter-based random streams: the twin of gpustat/_core/streams.py, which defines them.
#include "common/types.cuh"

struct Words {
  u32 word[4];
};

struct Stream {
  u64 key;
  u32 replicate, id;

  __device__ Words philox(u32 block, u32 attempt) const {
    u32 c0 = block, c1 = replicate, c2 = attempt, c3 = id, k0 = u32(key), k1 = u32(key >> 32);
#pragma unroll
    for (int round = 0; round < 10; ++round) {
      const u64 p0 = u64(c0) * 0xD2511F53u, p1 = u64(c2) * 0xCD9E8D57u;
      c0 = u32(p1 >> 32) ^ c1 ^ k0, c1 = u32(p1), c2 = u32(p0 >> 32) ^ c3 ^ k1, c3 = u32(p0);
      k0 += 0x9E3779B9u, k1 += 0xBB67AE85u;
    }
    return {{c0, c1, c2, c3}};
  }

  // Draws 4 * block + i, for i from 0 to 3, each exactly uniform below bound - i * shrink.
  __device__ Words below(u32 bound, u32 shrink, u32 block) const {
    Words bounds;
#pragma unroll
    for (int i = 0; i < 4; ++i) bounds.word[i] = bound > i * shrink ? bound - i * shrink : 1;
    return below_each(bounds, block);
  }

  // The same, each below a bound of its own.
  __device__ Words below_each(const Words& bounds, u32 block) const {
    Words draws = philox(block, 0);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 n = bounds.word[i];
      u64 product = u64(draws.word[i]) * n;
      // Lemire's rejection. The first test spares nearly every draw the division.
      for (u32 attempt = 1; u32(product) < n && u32(product) < (0u - n) % n; ++attempt)
        product = u64(philox(block, attempt).word[i]) * n;
      draws.word[i] = u32(product >> 32);
    }
    return draws;
  }
};
