// ARIMA's objective for the optimiser: the twin of gpustat/kalman/_kernels/arima/search.py.
// The macro IN_REGISTERS has the table's columns, and then the states of each unrolled filter.
#include "common/optimize.cuh"
#include "kalman/arima/filter.cuh"

using namespace arima;
static_assert(Stack::kThreads == optimize::kBlock);

struct Sizes {
  int series, period, widths[kBlocks], states, gap_states;
};

// The autoregression, the moving average, and their seasonal counterparts.
struct Factors {
  Stack coefficients;
  int length;
  __device__ Stack operator[](int block) const { return coefficients + block * length; }
};

// A check is of white noise, and a step ends at moving averages that are invertible.
__device__ void read_factors(double* point, int purpose, const i64* orders, Factors factors, Stack work) {
#pragma unroll 1
  for (int block = 0; block < kBlocks; point += orders[block++]) {
    const int order = orders[block];
    if (purpose == optimize::kStep && block % 2 && !has_roots_beyond(1, point, order, work))
      make_invertible(point, order, {work}, {work + 2 * order});
    const Stack factor = factors[block];
    factor[0] = 1;
#pragma unroll 1
    for (int j = 0; j < order; ++j) {
      const double value = purpose == optimize::kCheck ? 0 : point[j];
      factor[j + 1] = block % 2 ? value : sin(value) * -kMaxPartial;
      if (block % 2 == 0) step_up(factor, j + 1);
    }
  }
}

__device__ double filter(const Row& row, const double* facts, const i64* orders, const Sizes& sizes,
                         Factors factors, const Stacks& at) {
  const int period = sizes.period, p = orders[0] + period * orders[2], q = orders[1] + period * orders[3];
  const int lags = facts[kDifferences] + period * facts[kSeasonalDifferences];
  const int size = row.has_gaps ? max(p + lags, q + 1) : max(p, q);
#pragma unroll 1
  for (int block = 0; block < 2; ++block) {
    const Stack polynomial = block ? at.ma : at.ar;
    for (int i = 0; i <= size; ++i) polynomial[i] = i <= orders[block] ? factors[block][i] : 0, at.gain[i] = 0;
    multiply(polynomial, block ? q : p, factors[block + 2], orders[block + 2], period);
  }
  const double variance = stationary_start(at.ar, p, at.ma, q, at.gain, at.change, at.integrated);
  if (!(variance < kMaxVariance)) return not_a_number();

  if (row.has_gaps) {
    for (int i = 0; i <= size; ++i) at.integrated[i] = at.ar[i];
    at.change[1] = -1;
    for (int done = 0; done < facts[kDifferences] + facts[kSeasonalDifferences]; ++done)
      multiply(at.integrated, size, at.change, 1, done < facts[kDifferences] ? 1 : period);
  }
  return run_fastest<IN_REGISTERS>(row, at, size, variance);
}

// Goodnight's operator. Once the regressors are swept, the first column has the residual sum of
// squares and their coefficients, and the rest is minus the inverse of their products.
__device__ void sweep(Triangle gram, int columns, int c, Stack column) {
  const double inverse = 1 / gram(c, c);
  for (int i = 0; i < columns; ++i) column[i] = gram.either(i, c);
  for (int i = 0; i < columns; ++i)
    for (int j = 0; j <= i; ++j) gram(i, j) = fma(-column[i] * inverse, column[j], gram(i, j));
  for (int i = 0; i < columns; ++i) gram.either(i, c) = column[i] * inverse;
  gram(c, c) = -inverse;
}

// Up to the variance. Returns how many estimates that is.
__device__ int write_report(double* estimates, double* variances, const Row& row, int steps,
                            const i64* orders, const Sizes& sizes, Factors factors, Triangle gram,
                            double variance, double informative) {
  int position = 0;
#pragma unroll
  for (int block = 0; block < kBlocks; ++block)
#pragma unroll 1
    for (int j = 1; j <= sizes.widths[block]; ++j)
      estimates[position++] = j > orders[block] ? 0 : block % 2 ? factors[block][j] : -factors[block][j];
  for (i64 t = steps; t < row.width; ++t) {
    const double* weights = row.table + t;
    double estimate = -weights[0], spread = 0;
    for (int c = 1; c < row.columns; ++c) {
      estimate = fma(weights[c * row.width], gram(c, 0), estimate);
      for (int other = 1; other <= c; ++other)
        spread -= weights[c * row.width] * weights[other * row.width] * gram(c, other) * (1 + (other < c));
    }
    estimates[position] = estimate, variances[position++] = spread * variance;
  }
  estimates[position] = variance, variances[position] = 2 * variance * variance / informative;
  return position + 1;
}

// `stacks` has `doubles` for each thread, as `_stack_doubles` in cuda.py counts them.
__global__ void __launch_bounds__(optimize::kBlock, MIN_BLOCKS)
    search(Longs<8> shape, const double* tables, const int* kinds, const double* own_starts,
           double* optima, double* workspace, u32* taken, const double* table, Longs<3> table_shape,
           const u8* gaps, int steps, const double* all_facts, const i64* all_orders,
           Longs<8> given, double* stacks, i64 doubles) {
  const Sizes sizes{int(given.at[0]), int(given.at[1]),
                    {int(given.at[2]), int(given.at[3]), int(given.at[4]), int(given.at[5])},
                    int(given.at[6]), int(given.at[7])};
  const optimize::Arguments arguments{shape, tables, kinds, own_starts, optima, workspace, taken};
  const int capacity = table_shape.at[1], length = max(sizes.states, sizes.gap_states) + 2;
  const i64 width = table_shape.at[2];

  optimize::maximize(arguments, [&](i64 problem, int purpose, double* point, double* report) -> double {
    const Stack base{stacks + blockIdx.x * doubles * Stack::kThreads + threadIdx.x};
    const Factors factors{base + 5 * length, length};
    const Stack means = base + 9 * length, errors = means + capacity * length, gram = errors + capacity;
    const Stacks at{base, base + length, base + 2 * length, base + 3 * length, base + 4 * length,
                    means, errors, {gram + capacity * (capacity + 1) / 2}, {gram}};

    const i64* orders = all_orders + (kinds ? kinds[problem] : 0) * (kBlocks + 1);
    const i64 number = orders[kVariant] * sizes.series + u32(problem) % u32(sizes.series);
    const double *facts = all_facts + number * kFacts, informative = facts[kInformative];
    const Row row{table + number * capacity * width, gaps + number * steps, width,
                  int(facts[kLength]), int(facts[kColumns]), facts[kHasGaps] != 0};
    read_factors(point, purpose, orders, factors, base);
    double logs = filter(row, facts, orders, sizes, factors, at);
    if (is_nan(logs) && purpose != optimize::kReport) return logs;

    const double total = at.gram(0, 0);
    bool is_collinear = false;
    for (int c = 1; c < row.columns; ++c) {
      is_collinear |= !(at.gram(c, c) > kMinPivot);
      if (c <= facts[kDummies]) logs += log(at.gram(c, c));
      sweep(at.gram, row.columns, c, at.errors);
    }
    double variance = at.gram(0, 0) / informative;
    constexpr double kOnePlusLogTwoPi = 2.8378770664093453;
    double value = -0.5 * fma(informative, log(variance) + kOnePlusLogTwoPi, logs + facts[kLogNorms]);
    if (!(variance > 0 && variance < infinity())) value = not_a_number();
    if (purpose != optimize::kCheck && purpose != optimize::kReport) return value;

    if (purpose == optimize::kCheck) {
      const double searched = orders[0] + orders[1] + orders[2] + orders[3] + row.columns - facts[kDummies];
      const bool is_exact = variance <= facts[kResolution] || at.gram(0, 0) <= total * kMinPivot;
      value = informative <= searched && facts[kStatus] != fit_status::kNotFinite ? fit_status::kTooShort
              : facts[kStatus]                                                    ? facts[kStatus]
              : is_collinear                                                      ? fit_status::kCollinear
              : is_exact                                                          ? fit_status::kExact
              : is_nan(value)                                                     ? fit_status::kNoStart
                                                                                  : fit_status::kOk;
      variance = fmax(facts[kResolution], fit_status::kMinVariance);
    }
    const int written = write_report(report, report + arguments.shape.reported, row, steps, orders,
                                     sizes, factors, at.gram, variance, informative);
    for (int i = 0; i < written && purpose == optimize::kCheck && value != fit_status::kExact; ++i)
      report[i] = not_a_number();
    if (kinds) {
      report[written] = kinds[problem];
      report[written + 1] = facts[kDifferences], report[written + 2] = facts[kSeasonalDifferences];
    }
    report[arguments.shape.reported - 1] = informative;
    return value;
  });
}
