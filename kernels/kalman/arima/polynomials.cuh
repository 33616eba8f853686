// From a point of the search to an ARMA process: the twin of _kernels/arima/polynomials.py.
#include "kalman/arima/sample.cuh"

namespace arima {

// A thread's array in a workspace, in which the arrays of a block's threads are interleaved.
struct Stack {
  static constexpr int kThreads = 64;
  double* at;
  __device__ double& operator[](int i) const { return at[i * kThreads]; }
  __device__ Stack operator+(int i) const { return {at + i * kThreads}; }
};

// One step of Durbin and Levinson. The new last coefficient is minus the partial.
__device__ inline void step_up(Stack polynomial, int degree) {
  const double last = polynomial[degree];
  for (int j = 1; j <= degree / 2; ++j) {
    const double low = polynomial[j], high = polynomial[degree - j];
    polynomial[j] = fma(last, high, low), polynomial[degree - j] = fma(last, low, high);
  }
}

// In place, by a polynomial in B^lag. The product has this degree.
__device__ inline void multiply(Stack polynomial, int degree, Stack factor, int order, int lag) {
  for (int i = degree; i > 0 && order; --i) {
    double total = polynomial[i];
    for (int j = 1; j <= order && j * lag <= i; ++j) total = fma(factor[j], polynomial[i - j * lag], total);
    polynomial[i] = total;
  }
}

__device__ inline void reflect(Stack values, int i, int j, double partial, double scale) {
  const double low = values[i], high = values[j];
  values[i] = fma(partial, high, low) * scale, values[j] = fma(partial, low, high) * scale;
}

// The variance of the process. `gain` gets its covariances with the rest of Harvey's state.
__device__ inline double stationary_start(Stack ar, int p, Stack ma, int q, Stack gain, Stack first,
                                          Stack second) {
  const Stack response = first, moving = second, lower = first, covariances = second;
  for (int i = 0; i <= q; ++i) {
    double total = ma[i];
    for (int j = 1; j <= min(i, p); ++j) total = fma(-ar[j], response[i - j], total);
    response[i] = total;
  }
  for (int k = 0; k <= max(p, q); ++k) {
    double total = 0;
    for (int j = k; j <= q; ++j) total = fma(ma[j], response[j - k], total);
    moving[k] = total;
    if (k) gain[k - 1] = total;
  }

  for (int j = 0; j <= p; ++j) lower[j] = ar[j];
  for (int degree = p; degree > 0; --degree) {
    const double partial = -lower[degree], scale = 1 / ((1 - partial) * (1 + partial));
    for (int j = 1; j <= degree / 2; ++j)
      reflect(lower, j, degree - j, partial, scale), reflect(moving, j, degree - j, partial, scale);
    moving[0] = fma(partial, moving[degree], moving[0]) * scale;
  }
  for (int degree = 1; degree < p; ++degree) {
    step_up(lower, degree);
    double total = covariances[degree];
    for (int j = 1; j <= degree; ++j) total = fma(-lower[j], covariances[degree - j], total);
    covariances[degree] = total;
  }
  for (int i = 0; i < p - 1; ++i) {
    double total = gain[i];
    for (int j = i + 2; j <= p; ++j) total = fma(-ar[j], covariances[j - i - 1], total);
    gain[i] = total;
  }
  return covariances[0];
}

// Whether no root of a polynomial, given without its 1, is nearer to 0 than this.
template <class Work>
__device__ bool has_roots_beyond(double radius, const double* coefficients, int order, Work work) {
  double power = 1;
  for (int j = 0; j < order; ++j) work[j] = coefficients[j] * (power *= radius);
  for (int degree = order; degree > 0; --degree) {
    const double last = work[degree - 1], scale = 1 / (1 - last * last);
    if (!(fabs(last) <= 1)) return false;
    for (int j = 1; j <= degree / 2; ++j) {
      const double low = work[j - 1], high = work[degree - j - 1];
      work[j - 1] = (low - last * high) * scale, work[degree - j - 1] = (high - last * low) * scale;
    }
  }
  return true;
}

struct Complex {
  double real, imag;
  __device__ Complex operator-(Complex z) const { return {real - z.real, imag - z.imag}; }
  __device__ Complex operator*(double x) const { return {real * x, imag * x}; }
  __device__ Complex operator*(Complex z) const {
    return {real * z.real - imag * z.imag, real * z.imag + imag * z.real};
  }
  __device__ double squared() const { return real * real + imag * imag; }
};

struct Complexes {
  Stack parts;
  __device__ Complex operator[](int i) const { return {parts[2 * i], parts[2 * i + 1]}; }
  __device__ void set(int i, Complex z) const { parts[2 * i] = z.real, parts[2 * i + 1] = z.imag; }
};

// Reflect a moving average's roots out of the unit circle, which keeps its autocorrelations.
// `roots` gets their reciprocals, by the iteration of Durand and Kerner.
__device__ inline void make_invertible(double* coefficients, int order, Complexes roots, Complexes product) {
  constexpr int kIterations = 100;
  constexpr double kTolerance = 1e-13;
  for (int i = 0; i < order; ++i) roots.set(i, (i ? roots[i - 1] : Complex{1, 0}) * Complex{0.4, 0.9});
  double moved = 1;
  for (int iteration = 0; iteration < kIterations && sqrt(moved) > kTolerance; ++iteration) {
    moved = 0;
    for (int i = 0; i < order; ++i) {
      Complex value{1, 0}, slope{1, 0};
      for (int j = 0; j < order; ++j) {
        value = value * roots[i], value.real += coefficients[j];
        if (j != i) slope = slope * (roots[i] - roots[j]);
      }
      const Complex step = value * Complex{slope.real, -slope.imag} * (1 / slope.squared());
      roots.set(i, roots[i] - step), moved += step.squared();
    }
  }
  product.set(0, {1, 0});
  for (int i = 0; i < order; ++i) {
    const Complex root = roots[i] * (1 / fmax(roots[i].squared(), 1.0));
    product.set(i + 1, {0, 0});
    for (int j = i + 1; j > 0; --j) product.set(j, product[j] - root * product[j - 1]);
  }
  for (int j = 0; j < order; ++j) coefficients[j] = product[j + 1].real;
}

}  // namespace arima
