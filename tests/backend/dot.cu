// The dot product of two vectors, by one block.
#include "common/reduce.cuh"

__global__ void dot(i64 count, const double* __restrict__ a, const double* __restrict__ b,
                    double* __restrict__ total) {
  double sum = 0;
  for (i64 i = threadIdx.x; i < count; i += blockDim.x) sum = fma(a[i], b[i], sum);
  sum = block_sum(sum);
  if (threadIdx.x == 0) *total = sum;
}
