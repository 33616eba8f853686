// A feature's score from its products with a permuted design. arguments.py explains Score.
#include "common/types.cuh"

struct Score {
  int effects;
  double offset, linear, quadratic;
  int side;

  __device__ double signed_square(double effect) const {
    return effect * (side ? fabs(effect) * side : effect);
  }

  // Take in the product of a factor other than the first.
  __device__ void add(int factor, double product, double& value, double& divisor) const {
    if (factor < effects) value += product * product;
    else divisor += product * (linear + quadratic * product);
  }

  __device__ double of(const double* products, i64 stride, int factors) const {
    double value = signed_square(products[0]), divisor = offset;
    for (int k = 1; k < factors; ++k) add(k, products[k * stride], value, divisor);
    return factors > 1 ? value / max(divisor, MIN_DIVISOR) : value;
  }
};
