// The update between two solves of penalised iteratively reweighted least squares. It is the twin of
// mixed/_kernels/families/cpu.py, which explains the formulas.
#include "common/reduce.cuh"

enum Link { kLogit, kProbit, kCloglog, kLog };

// The first derivative of a log-likelihood by the linear predictor, and the second, negated.
struct Derivatives {
  double score, weight;
};

__device__ Derivatives log_normal_cdf(double x) {
  const double ratio =
      x > -30 ? exp(-x * x / 2 - 0.9189385332046728) / (erfc(-x * 0.7071067811865476) / 2)
              : -x - 1 / (x + 2 / (x + 3 / (x + 4 / x)));
  return {ratio, ratio * (x + ratio)};
}

__device__ Derivatives log_some_event(double rate) {
  const double ratio = rate * exp(-rate) / -expm1(-rate);
  return {ratio, ratio * (rate + ratio - 1)};
}

__device__ Derivatives of_record(int link, double successes, double failures, double eta) {
  if (link == kLogit) {
    const double odds = exp(-fabs(eta)), likelier = 1 / (1 + odds);
    const double p = eta > 0 ? likelier : odds * likelier, q = eta > 0 ? odds * likelier : likelier;
    return {successes * q - failures * p, (successes + failures) * p * q};
  }
  Derivatives a = {1, 0}, b;
  if (link == kProbit) {
    a = log_normal_cdf(eta);
    b = log_normal_cdf(-eta);
    b.score = -b.score;
  } else {
    const double rate = exp(fmin(fmax(eta, -MAX_EXPONENT), MAX_EXPONENT));
    if (link == kCloglog) a = log_some_event(rate);
    b = {-rate, rate};
  }
  return {successes * a.score + failures * b.score, successes * a.weight + failures * b.weight};
}

// `changes` gets each block's longest move, plain and weighted. Without `projected`, eta stays.
__global__ void advance_pirls(i64 records, int link, const double* __restrict__ successes,
                              const double* __restrict__ failures,
                              const double* __restrict__ offset,
                              const double* __restrict__ projected, double* __restrict__ eta,
                              double* __restrict__ weights, double* __restrict__ response,
                              double* __restrict__ changes) {
  double longest = 0, weighted = 0;
  for (i64 i = global_thread(); i < records; i += grid_threads()) {
    double own = eta[i];
    if (projected) {
      double move = response[i] - projected[i] / weights[i] - own;
      const double size = move == move ? fabs(move) : infinity();
      longest = fmax(longest, size);
      weighted = fmax(weighted, size * sqrt(fmin(weights[i], 1.0)));
      if (size > FULL_MOVE) move = copysign(fmax(log1p(size), FULL_MOVE), move);
      eta[i] = own += move;
    }
    const Derivatives derivatives = of_record(link, successes[i], failures[i], own + offset[i]);
    const double weight = fmax(derivatives.weight, MIN_WEIGHT);
    weights[i] = weight;
    response[i] = own + derivatives.score / weight;
  }
  longest = block_max(longest);
  weighted = block_max(weighted);
  if (threadIdx.x == 0) {
    changes[2 * blockIdx.x] = longest;
    changes[2 * blockIdx.x + 1] = weighted;
  }
}
