// Normal draws from the random streams: the twin of gpustat/_core/normals.py.
#include "common/philox.cuh"

__device__ inline double open_uniform(u32 high, u32 low) {
  return (double(u64(high) << 20 | low >> 12) + 0.5) * 0x1p-52;
}

// Draws 2 * block and 2 * block + 1.
__device__ inline double2 normal_pair(const Stream& stream, u32 block) {
  const Words bits = stream.philox(block, 0);
  const double radius = sqrt(-2 * log(open_uniform(bits.word[0], bits.word[1])));
  double sine, cosine;
  sincospi(2 * open_uniform(bits.word[2], bits.word[3]) - 1, &sine, &cosine);
  return {radius * cosine, radius * sine};
}
