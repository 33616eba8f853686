// Arrays for kernels that give a thread a series, and take their sizes when they run.
#include "common/types.cuh"

// One series of an array of (series or 1, time or 1, values).
struct Timeline {
  const double* values;
  i64 time_stride;

  __device__ Timeline(const double* all, const i64* strides, i64 series)
      : values(all + series * strides[0]), time_stride(strides[1]) {}

  __device__ const double* operator[](i64 t) const { return values + t * time_stride; }
};

// Values that lie `count` apart. Work arrays have the series last, so that a warp's accesses
// coalesce.
struct Column {
  double* values;
  i64 count;

  __device__ double& operator[](i64 i) const { return values[i * count]; }
  __device__ Column from(i64 i) const { return {values + i * count, count}; }

  __device__ double dot(const double* row, int size) const {
    double total = 0;
    for (int j = 0; j < size; ++j) total = fma(row[j], (*this)[j], total);
    return total;
  }
};
