// The sums behind the likelihood: the twin of gpustat/kalman/_kernels/cpu/likelihood.py.
#include "kalman/diffuse.cuh"
#include "kalman/steps.cuh"

// A product as a mantissa and an exponent: one logarithm then serves a whole series.
struct Product {
  double mantissa = 1;
  i64 exponent = 0;

  __device__ void multiply(double factor) {
    const i64 bits = __double_as_longlong(mantissa * factor);
    exponent += (bits >> 52) - 1023;
    mantissa = __longlong_as_double((bits & ((1LL << 52) - 1)) | 1023LL << 52);
  }

  __device__ double logarithm() const { return log(mantissa) + 0.6931471805599453 * exponent; }
};

struct Likelihood {
  Product determinant;
  double squares = 0;
  i64 informative = 0;
  bool singular = false;

  // Integrates the diffuse start out of the innovation, and adds it. Returns whether it counts.
  template <int TEAM>
  __device__ bool add(Innovation& v, DiffuseStart<TEAM>& start, bool augmented) {
    bool counted = v.present;
    if (augmented && v.present) {
      if (!v.usable) v.variance = 0;
      counted = start.absorb(v.error, v.variance);
      v.usable = counted && v.variance > v.floor;
      v.inverse = v.usable ? 1 / v.variance : 0;
    }
    squares += v.error * v.inverse * v.error;
    informative += counted, singular |= counted && !v.usable;
    determinant.multiply(v.present ? v.variance : 1);
    return counted;
  }

  // The totals of any `earlier` steps are added.
  __device__ void write_totals(double* sums, const double* earlier, bool is_diffuse,
                               i64 diffuse_steps) {
    sums[kCancellation] = 0, sums[kSquares] = squares;
    sums[kLogDeterminant] = determinant.logarithm();
    sums[kInformative] = informative, sums[kDiffuseSteps] = diffuse_steps;
    if (earlier) {
      singular |= earlier[kStatus] == kSingular;
#pragma unroll
      for (int i = kSquares; i < kTotals; ++i) sums[i] += earlier[i];
    }
    const bool finite = fabs(sums[kSquares]) < infinity();
    sums[kStatus] = !finite ? kNotFinite : singular ? kSingular : is_diffuse ? kUndetermined : kOk;
    const double deviance =
        sums[kSquares] + sums[kLogDeterminant] + sums[kInformative] * LOG_TWO_PI;
    sums[kLoglik] = sums[kStatus] == kOk ? -0.5 * deviance : not_a_number();
  }
};
