// Sums of 1, of WIDTH variables and, with PRODUCTS, of their products (i, j) for j <= i.
#include "common/types.cuh"

template <int WIDTH, bool PRODUCTS>
struct Totals {
  static constexpr int kTerms = 1 + WIDTH + PRODUCTS * WIDTH * (WIDTH + 1) / 2;
  // More totals than this exceed the registers, and unrolling would only slow the compiler.
  static constexpr int kUnroll = kTerms <= 100 ? kTerms : 1;
  double term[kTerms] = {};

  // Adds one observation to every total but the count.
  __device__ void add(double weight, const double* variables) {
#pragma unroll kUnroll
    for (int i = 0; i < WIDTH; ++i) {
      const double weighted = weight * variables[i];
      term[1 + i] += weighted;
#pragma unroll kUnroll
      for (int j = 0; j < WIDTH; ++j)
        if constexpr (PRODUCTS)
          if (j <= i) term[1 + WIDTH + i * (i + 1) / 2 + j] += weighted * variables[j];
    }
  }
};
