// The update between two solves of penalised iteratively reweighted least squares. It is the twin of
// mixed/_kernels/families/cpu.py, which explains the formulas.
#include "common/reduce.cuh"
#include "mixed/families.cuh"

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
