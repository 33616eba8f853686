// A record's log-likelihood and its derivatives by the linear predictor. It is the twin of
// `of_record` in mixed/_kernels/families/cpu.py, and needs the macro MAX_EXPONENT.
#include "common/types.cuh"

enum Link { kLogit, kProbit, kCloglog, kLog };

// The weight is the second derivative, negated.
struct Derivatives {
  double loglik, score, weight, weight_derivative;
};

__device__ inline Derivatives log_normal_cdf(double x) {
  const double log_density = -x * x / 2 - 0.9189385332046728;
  const double ratio = x > -30 ? exp(log_density) / (erfc(-x * 0.7071067811865476) / 2)
                               : -x - 1 / (x + 2 / (x + 3 / (x + 4 / x)));
  const double loglik = x > -30 ? log(erfc(-x * 0.7071067811865476) / 2) : log_density - log(ratio);
  const double weight = ratio * (x + ratio);
  return {loglik, ratio, weight, ratio - weight * (x + 2 * ratio)};
}

__device__ inline Derivatives log_some_event(double rate) {
  const double probability = -expm1(-rate), ratio = rate * exp(-rate) / probability;
  const double weight = ratio * (rate + ratio - 1);
  return {log(probability), ratio, weight, ratio * rate - weight * (rate + 2 * ratio - 1)};
}

__device__ inline Derivatives of_record(int link, double successes, double failures, double eta) {
  if (link == kLogit) {
    const double odds = exp(-fabs(eta)), likelier = 1 / (1 + odds), total = successes + failures;
    const double p = eta > 0 ? likelier : odds * likelier, q = eta > 0 ? odds * likelier : likelier;
    return {successes * fmin(eta, 0.0) - failures * fmax(eta, 0.0) - total * log1p(odds),
            successes * q - failures * p, total * p * q, total * p * q * (q - p)};
  }
  Derivatives a = {eta, 1, 0, 0}, b;
  if (link == kProbit) {
    a = log_normal_cdf(eta);
    b = log_normal_cdf(-eta);
    b.score = -b.score, b.weight_derivative = -b.weight_derivative;
  } else {
    const double rate = exp(fmin(fmax(eta, -MAX_EXPONENT), MAX_EXPONENT));
    if (link == kCloglog) a = log_some_event(rate);
    b = {-rate, -rate, rate, rate};
  }
  return {successes * a.loglik + failures * b.loglik, successes * a.score + failures * b.score,
          successes * a.weight + failures * b.weight,
          successes * a.weight_derivative + failures * b.weight_derivative};
}
