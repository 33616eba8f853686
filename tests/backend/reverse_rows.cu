// Reverses each row through dynamic shared memory, a row to a block.
template <int N>
struct Longs {
  long long at[N];
};

__global__ void reverse_rows(double* rows, Longs<1> width) {
  extern __shared__ double copy[];
  const int size = width.at[0], first = threadIdx.y * blockDim.x + threadIdx.x;
  double* row = rows + (blockIdx.y * gridDim.x + blockIdx.x) * size;
  for (int i = first; i < size; i += blockDim.x * blockDim.y) copy[i] = row[i];
  __syncthreads();
  for (int i = first; i < size; i += blockDim.x * blockDim.y) row[i] = copy[size - 1 - i];
}
