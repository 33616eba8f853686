// Whole fits of a mixed model to many responses, a trial point to a thread: the twin of
// many/cpu.py. many/tables.py describes the arrays. All threads take the same steps, so a warp reads
// each step once and never diverges.
#include "common/optimize.cuh"

enum Column { kStatus, kIterations, kLoglik, kVariance, kShare, kFigures };
constexpr int kNotFinite = 2, kConstant = 3, kSharedDoubles = 40;
constexpr int kOptimumPoint = 6;  // After four figures, and one reported quantity with its error.
constexpr double kMinShare = 1e-6;

struct Sizes {
  int factors, random, fixed, height, memory, is_saturated, is_restricted, freedom;

  __device__ explicit Sizes(const Longs<8>& given)
      : factors(given.at[0]), random(given.at[1]), fixed(given.at[2]), height(given.at[3]),
        memory(given.at[4]), is_saturated(given.at[5]), is_restricted(given.at[6]),
        freedom(given.at[7]) {}
};

struct Elimination {
  const int *starts, *slots, *source_starts, *left, *right;
  const double* coefficients;
  const int *targets, *remains;
};

// A thread's numbers. Those of a block's threads are interleaved, so that accesses coalesce.
struct Memory {
  double* first;

  __device__ double& operator[](int slot) const { return first[i64(slot) * optimize::kBlock]; }
};

__device__ Memory memory_of(double* workspace, const Sizes& sizes) {
  __shared__ double of_block[kSharedDoubles * optimize::kBlock];
  double* block = workspace ? workspace + i64(blockIdx.x) * sizes.memory * optimize::kBlock : of_block;
  return {block + threadIdx.x};
}

// Returns the log determinant, which is NaN if a pivot is lost to rounding.
__device__ double eliminate(const Sizes& sizes, const Elimination& steps, const double* products,
                            Memory memory) {
  const int top = sizes.factors + 1, counted = sizes.random + sizes.is_restricted * sizes.fixed;
  const int* targets = steps.targets;
  double log_determinant = 0, pivots = 1;
  for (int column = 0; column < sizes.random + sizes.fixed; ++column) {
    const int start = steps.starts[column], height = steps.starts[column + 1] - start;
    for (int i = 0; i < height; ++i) {
      double& slot = memory[steps.slots[start + i]];
      double value = slot;
      slot = 0;
      const int stop = steps.source_starts[start + i + 1];
#pragma unroll 1
      for (int source = steps.source_starts[start + i]; source < stop; ++source) {
        const int right = steps.right[source];
        const double other = i < height - 1 ? memory[right] : products[right];
        value += memory[steps.left[source]] * steps.coefficients[source] * other;
      }
      memory[top + i] = value;
    }
    const double pivot = memory[top] > 0 ? memory[top] : not_a_number();
    if (column < counted) {
      pivots *= pivot;
      if (column % 8 == 7 || column == counted - 1)
        log_determinant += pivots < infinity() ? log(pivots) : not_a_number(), pivots = 1;
    }
    const double inverse = -1 / pivot;
    for (int i = 1; i < height; ++i) {
      const double multiple = memory[top + i] * inverse;
      for (int j = i; j < height; ++j) memory[*targets++] += multiple * memory[top + j];
    }
  }
  return log_determinant;
}

// The log-likelihood at a point, and the residual variance `share` that goes with it.
__device__ double likelihood(const double* point, const Sizes& sizes, const Elimination& steps,
                             const double* products, double scale, const double* held,
                             Memory memory, double& share) {
  for (int i = 0; i < sizes.factors + sizes.is_saturated; ++i)
    memory[i] = held[i] == held[i] ? held[i] / scale : *point++;
  const double root = sizes.is_saturated ? memory[sizes.factors] : 0;
  share = root * root + (held[sizes.factors] > 0 ? 0 : kMinShare);
  for (int i = 0; i < sizes.factors; ++i) {
    const double x = memory[i];
    memory[i] = sizes.is_saturated ? x / sqrt(share) : x * x * x + x;
  }
  memory[sizes.factors] = 1;
  for (int slot = sizes.factors + 1 + sizes.height; slot < sizes.memory; ++slot) memory[slot] = 0;
  const double log_determinant = eliminate(sizes, steps, products, memory);
  const double squares = memory[steps.remains[sizes.fixed * (sizes.fixed + 2)]] + sizes.freedom;
  if (!sizes.is_saturated) share = squares / sizes.freedom;
  const double deviance = log_determinant + log(share) * sizes.freedom + squares / share;
  return squares > 0 ? -deviance / 2 : not_a_number();
}

__global__ void __launch_bounds__(optimize::kBlock, 6)
    search_fits(Longs<8> shape, const double* tables, const int* kinds, const double* own_starts,
                double* optima, double* states, u32* taken, Longs<8> of_model, const int* starts,
                const int* slots, const int* source_starts, const int* left, const int* right,
                const double* coefficients, const int* targets, const int* remains,
                const double* products, const double* scales, const double* held,
                double* workspace) {
  const Sizes sizes(of_model);
  const Elimination steps{starts, slots, source_starts, left, right, coefficients, targets, remains};
  const Memory memory = memory_of(workspace, sizes);
  optimize::maximize({shape, tables, kinds, own_starts, optima, states, taken},
                     [&](i64 response, int purpose, double* point, double*) -> double {
    if (purpose == optimize::kCheck) return 0;
    double share;
    return likelihood(point, sizes, steps, products + response * sizes.random, scales[response],
                      held, memory, share);
  });
}

__global__ void __launch_bounds__(optimize::kBlock)
    report_fits(Longs<8> of_model, const int* starts, const int* slots, const int* source_starts,
                const int* left, const int* right, const double* coefficients, const int* targets,
                const int* remains, const double* products, const double* scales,
                const double* held, double* workspace, const double* optima, i64 optimum_width,
                const double* least_squares, double* table, i64 count) {
  const Sizes sizes(of_model);
  const Elimination steps{starts, slots, source_starts, left, right, coefficients, targets, remains};
  const Memory memory = memory_of(workspace, sizes);
  const int p = sizes.fixed;
  for (i64 response = global_thread(); response < count; response += grid_threads()) {
    const double *optimum = optima + response * optimum_width, scale = scales[response];
    double *row = table + response * (kFigures + sizes.factors + p + p * p), share;
    const double value = likelihood(optimum + kOptimumPoint, sizes, steps,
                                    products + response * sizes.random, scale, held, memory, share);
    const double variance = share * scale * scale;
    row[kStatus] = scale > 0 ? optimum[0] : scale == 0 ? kConstant : kNotFinite;
    row[kIterations] = optimum[2], row[kShare] = share, row[kVariance] = variance;
    row[kLoglik] = value - sizes.freedom * log(scale);
    for (int i = 0; i < sizes.factors; ++i) row[kFigures + i] = memory[i];
    double* fixed = row + kFigures + sizes.factors;
    for (int i = 0; i < p; ++i) {
      fixed[i] = least_squares[response * p + i] - scale * memory[remains[p * (p + 1) + i]];
      for (int j = 0; j < p; ++j) fixed[p + i * p + j] = -variance * memory[remains[i * (p + 1) + j]];
    }
  }
}
