// Counter-based random streams: the twin of gpustat/_core/streams.py, which defines them.
#include "common/types.cuh"

struct Words {
  u32 word[4];
};

// A draw below `bound`, which leaves the rest of the word. A word that is fair for bound^k gives k.
__device__ inline u32 next_draw(u32& word, u32 bound) {
  const u64 product = u64(word) * bound;
  word = u32(product);
  return u32(product >> 32);
}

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

  // A block's words, such that each times its bound has an exactly uniform high half.
  __device__ Words fair_words(const Words& bounds, u32 block) const {
    Words words = philox(block, 0);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 n = bounds.word[i];
      // Lemire's rejection. The first test spares nearly every word the division.
      for (u32 attempt = 1; words.word[i] * n < n && words.word[i] * n < (0u - n) % n; ++attempt)
        words.word[i] = philox(block, attempt).word[i];
    }
    return words;
  }

  // Draws 4 * block + i, for i from 0 to 3, each exactly uniform below its own bound.
  __device__ Words below_each(const Words& bounds, u32 block) const {
    Words draws = fair_words(bounds, block);
#pragma unroll
    for (int i = 0; i < 4; ++i) draws.word[i] = __umulhi(draws.word[i], bounds.word[i]);
    return draws;
  }

  // The same, below bound - i * shrink.
  __device__ Words below(u32 bound, u32 shrink, u32 block) const {
    Words bounds;
#pragma unroll
    for (int i = 0; i < 4; ++i) bounds.word[i] = bound > i * shrink ? bound - i * shrink : 1;
    return below_each(bounds, block);
  }
};
