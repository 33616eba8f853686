// The exact filter of an ARMA process in one thread: the twin of _kernels/arima/filter.py.
#include "kalman/arima/polynomials.cuh"

namespace arima {

constexpr int kSegment = 8;  // Steps whose variances can be multiplied without overflow.

// A symmetric matrix by its lower triangle.
struct Triangle {
  Stack entries;
  __device__ double& operator()(int i, int j) const { return entries[i * (i + 1) / 2 + j]; }
  __device__ double& either(int i, int j) const { return (*this)(max(i, j), min(i, j)); }
};

// `integrated` is `ar` times the differencing. `means` has `size + 1` entries for each column.
struct Stacks {
  Stack ar, ma, integrated, gain, change, means, errors;
  Triangle cov, gram;
};

// One series' part of a sample.
struct Row {
  const double* table;
  const u8* gaps;
  i64 width;
  int steps, columns;
  bool has_gaps;
};

// The sum of the innovations' log-variances, which is NaN if rounding spoiled them.
struct Determinant {
  double product = 1, min_variance = 1;
  int exponent = 0;

  __device__ void add(double variance) { product *= variance, min_variance = fmin(min_variance, variance); }
  __device__ void normalize() {
    const i64 bits = __double_as_longlong(product);
    exponent += int(bits >> 52) - 1023;
    product = __longlong_as_double((bits & ((1LL << 52) - 1)) | 1023LL << 52);
  }
  __device__ double logarithm() const {
    return min_variance > 0.99 ? fma(double(exponent), 0.6931471805599453, log(product)) : not_a_number();
  }
};

// To within rounding, for a number of ordinary size. A division would also branch to handle the
// others, which keeps a step from overlapping with the next.
__device__ inline double reciprocal(double x) {
  double guess;
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(guess) : "d"(x));
#else
  guess = 1 / x * (1 + 0x1p-20);
#endif
  const double error = fma(-x, guess, 1.0);
  return fma(guess, fma(error, error, error), guess);
}

// Chandrasekhar's recursions, as `advance_gain` has them, for a small model without gaps.
template <int STATES, int COLUMNS>
__device__ double run_in_registers(const Row& row, const Stacks& at, int size, double variance) {
  double ar[STATES], gain[STATES], change[STATES + 1] = {}, means[COLUMNS][STATES + 1] = {};
  double gram[COLUMNS][COLUMNS] = {};
#pragma unroll
  for (int i = 0; i < STATES; ++i) {
    ar[i] = i < size ? at.ar[i + 1] : 0, gain[i] = i < size ? at.gain[i] : 0;
    change[i] = fma(-ar[i], variance, gain[i]);
  }
  Determinant determinant;
  for (int first = 0; first < row.steps; first += kSegment) {
#pragma unroll(STATES < 4 ? kSegment : 1)
    for (int t = first; t < min(first + kSegment, row.steps); ++t) {
      const double inverse = reciprocal(variance), lead = change[0], ratio = -lead * inverse;
      double errors[COLUMNS];
      determinant.add(variance);
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) {
        const double value = row.table[c * row.width + t];
        const double scaled = (errors[c] = value - means[c][0]) * inverse;
#pragma unroll
        for (int i = 0; i < STATES; ++i) means[c][i] = fma(gain[i], scaled, fma(ar[i], -value, means[c][i + 1]));
#pragma unroll
        for (int other = 0; other <= c; ++other) gram[c][other] = fma(scaled, errors[other], gram[c][other]);
      }
#pragma unroll
      for (int i = 0; i < STATES; ++i) {
        change[i] = fma(ratio, gain[i], change[i + 1]);
        gain[i] = fma(ratio, change[i + 1], gain[i]);
      }
      variance = fma(ratio, lead, variance);
    }
    determinant.normalize();
  }
#pragma unroll
  for (int c = 0; c < COLUMNS; ++c)
#pragma unroll
    for (int other = 0; other <= c; ++other) at.gram(c, other) = gram[c][other];
  return determinant.logarithm();
}

// Without gaps, a step lowers the covariance by `change` times its transpose over the variance.
__device__ inline double advance_gain(const Stacks& at, int size, double variance, double inverse) {
  const double lead = at.change[0], ratio = -lead * inverse;
  for (int i = 0; i < size; ++i) {
    const double gain = at.gain[i], change = at.change[i + 1];
    at.gain[i] = fma(ratio, change, gain), at.change[i] = fma(ratio, gain, change);
  }
  return fma(ratio, lead, variance);
}

__device__ inline bool has_settled(Stack change, int size) {
  for (int i = 0; i < size; ++i)
    if (fabs(change[i]) > kNegligible) return false;
  return true;
}

// The lower triangle of P = T P T' + R R', each row from the next.
__device__ inline void stationary_cov(const Stacks& at, int size, double variance) {
  for (int j = 0; j <= size; ++j) at.cov(size, j) = 0;
  for (int i = size - 1; i >= 0; --i) {
    const double change = at.change[i] / variance, gain = -at.gain[i] / variance;
    for (int j = 0; j <= i; ++j)
      at.cov(i, j) = fma(change, at.change[j], fma(gain, at.gain[j], at.ma[i] * at.ma[j])) + at.cov(i + 1, j + 1);
  }
}

// Riccati's step, which also sets the gain. At a gap, the error of the filled value enters the state.
__device__ inline void advance_cov(const Stacks& at, int size, double variance, bool is_gap) {
  const double inverse = 1 / variance;
  for (int i = 0; i < size; ++i) at.gain[i] = at.cov(i + 1, 0);
  for (int i = 0; i < size; ++i) {
    const double gain = -at.gain[i] * inverse, shock = at.ma[i];
    for (int j = 0; j <= i; ++j) at.cov(i, j) = fma(shock, at.ma[j], fma(gain, at.gain[j], at.cov(i + 1, j + 1)));
  }
  for (int i = 0; i < size && is_gap; ++i) {
    const double filled = at.integrated[i + 1] * variance;
    at.change[i] = at.gain[i] - filled, at.gain[i] = filled;
    const double change = at.change[i] * inverse;
    for (int j = 0; j <= i; ++j) at.cov(i, j) = fma(change, at.change[j], at.cov(i, j));
  }
}

// Fill `at.gram` with the products of the columns' standardised innovations.
__device__ inline double run(const Row& row, const Stacks& at, int size, double variance) {
  for (int i = 0; i < size; ++i) at.change[i] = fma(-at.ar[i + 1], variance, at.gain[i]);
  at.change[size] = 0;
  for (int i = 0; i < row.columns * (size + 1); ++i) at.means[i] = 0;
  for (int i = 0; i < row.columns * (row.columns + 1) / 2; ++i) at.gram.entries[i] = 0;
  if (row.has_gaps) stationary_cov(at, size, variance);

  Determinant determinant;
  bool is_changing = !row.has_gaps;
  for (int first = 0; first < row.steps; first += kSegment) {
    for (int t = first; t < min(first + kSegment, row.steps); ++t) {
      const bool is_gap = row.has_gaps && row.gaps[t];
      if (row.has_gaps) advance_cov(at, size, variance = at.cov(0, 0), is_gap);
      if (!is_gap) determinant.add(variance);
      const double inverse = 1 / variance;
      for (int c = 0; c < row.columns; ++c) {
        const Stack mean = at.means + c * (size + 1);
        const double value = row.table[c * row.width + t], scaled = (at.errors[c] = value - mean[0]) * inverse;
        for (int i = 0; i < size; ++i) mean[i] = fma(at.gain[i], scaled, fma(at.ar[i + 1], -value, mean[i + 1]));
        for (int other = 0; other <= c && !is_gap; ++other)
          at.gram(c, other) = fma(scaled, at.errors[other], at.gram(c, other));
      }
      if (is_changing) variance = advance_gain(at, size, variance, inverse);
    }
    determinant.normalize();
    is_changing = is_changing && !has_settled(at.change, size);
  }
  return determinant.logarithm();
}

// `run`, in registers if the model fits one of these rising numbers of states.
template <int COLUMNS, int STATES = 0, int... MORE>
__device__ double run_fastest(const Row& row, const Stacks& at, int size, double variance) {
  if constexpr (STATES == 0) return run(row, at, size, variance);
  else if (size <= STATES && !row.has_gaps) return run_in_registers<STATES, COLUMNS>(row, at, size, variance);
  else return run_fastest<COLUMNS, MORE...>(row, at, size, variance);
}

}  // namespace arima
