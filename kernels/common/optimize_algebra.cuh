// Dense algebra on one small matrix: the twin of gpustat/_core/optimize/algebra.py.
#include "common/types.cuh"

namespace optimize {

constexpr double kFlat = 1e-9;
constexpr int kMaxSweeps = 30;

__device__ inline bool is_finite(double x) { return fabs(x) < infinity(); }

__device__ inline void copy(double* target, const double* source, int count) {
#pragma unroll 1
  for (int i = 0; i < count; ++i) target[i] = source[i];
}

struct StencilAxes {
  int first, second;
  double sign;
};

// The stencil is each axis forwards, each backwards, each pair forwards, and each pair backwards.
__device__ inline StencilAxes stencil_axes(int index, int size) {
  if (index < size) return {index, -1, 1};
  if (index < 2 * size) return {index - size, -1, -1};
  const int pairs = size * (size - 1) / 2;
  StencilAxes axes{1, index - 2 * size, 1};
  if (axes.second >= pairs) axes.second -= pairs, axes.sign = -1;
  while (axes.second >= axes.first) axes.second -= axes.first++;
  return axes;
}

// The negative Hessian, from the values at the first `count` points of the stencil.
__device__ inline void second_differences(double* hessian, const double* values, double centre,
                                          int size, int count) {
  const int pairs = size * (size - 1) / 2;
  for (int i = 0, index = 2 * size; i < size; ++i) {
    hessian[i * size + i] = (centre - values[i]) + (centre - values[size + i]);
#pragma unroll 1
    for (int j = 0; j < i; ++j, ++index) {
      double mixed = index < count ? (values[i] - centre) + (values[j] - values[index]) : 0;
      if (index + pairs < count) {
        mixed += (values[size + i] - centre) + (values[size + j] - values[index + pairs]);
        mixed /= 2;
      }
      hessian[i * size + j] = hessian[j * size + i] = mixed;
    }
  }
}

// Jacobi's rotations, which also turn `rows` from the matrix's axes to its eigenvectors.
__device__ inline void diagonalize(double* matrix, int size, double* rows, int length,
                                   double tolerance) {
  bool is_diagonal = false;
  for (int sweep = 0; sweep < kMaxSweeps && !is_diagonal; ++sweep) {
    is_diagonal = true;
    for (int p = 0; p < size; ++p) {
      for (int q = 0; q < p; ++q) {
        const double first = matrix[p * size + p], second = matrix[q * size + q];
        const double mixed = matrix[p * size + q], half = (second - first) / 2;
        if (!(mixed * mixed > tolerance * tolerance * (fabs(first * second) + kFlat * kFlat)))
          continue;
        is_diagonal = false;
        const double tangent = mixed / (half + copysign(sqrt(half * half + mixed * mixed), half));
        const double cosine = 1 / sqrt(1 + tangent * tangent), sine = tangent * cosine;
#pragma unroll 1
        for (int k = 0; k < size; ++k) {
          const double a = matrix[p * size + k], b = matrix[q * size + k];
          matrix[p * size + k] = matrix[k * size + p] = cosine * a - sine * b;
          matrix[q * size + k] = matrix[k * size + q] = sine * a + cosine * b;
        }
        matrix[p * size + p] = first - tangent * mixed;
        matrix[q * size + q] = second + tangent * mixed;
        matrix[p * size + q] = matrix[q * size + p] = 0;
#pragma unroll 1
        for (int k = 0; k < length; ++k) {
          const double a = rows[p * length + k], b = rows[q * length + k];
          rows[p * length + k] = cosine * a - sine * b;
          rows[q * length + k] = sine * a + cosine * b;
        }
      }
    }
  }
}

// Row i of the result, times an offset, is the offset's coordinate along axis i.
__device__ inline void invert_basis(double* inverse, const double* basis, int size) {
  double* products = inverse + size * size;
#pragma unroll 1
  for (int i = 0; i < size * size; ++i) inverse[i] = i % (size + 1) == 0;
  for (int axis = 0; axis < size; ++axis) {
    int chosen = axis;
    double pivot = 0;
    for (int i = 0; i < size; ++i) {
      double product = 0;
#pragma unroll 1
      for (int k = 0; k < size; ++k) product += inverse[i * size + k] * basis[axis * (size + 1) + k];
      products[i] = product;
      if (i >= axis && fabs(product) > fabs(pivot)) chosen = i, pivot = product;
    }
    products[chosen] = products[axis];
    for (int k = 0; k < size; ++k) {
      const double entry = inverse[chosen * size + k] / pivot;
      inverse[chosen * size + k] = inverse[axis * size + k];
#pragma unroll 1
      for (int i = 0; i < size; ++i) inverse[i * size + k] -= products[i] * entry;
      inverse[axis * size + k] = entry;
    }
  }
}

}  // namespace optimize
