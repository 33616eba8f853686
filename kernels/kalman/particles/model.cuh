// A model's traced programs, which gpustat/kalman/_kernels/particles/cloud.py describes.
#include "common/types.cuh"

constexpr int kStates = STATES, kNoises = NOISES;
constexpr int kShocks = kStates > kNoises ? kStates : kNoises;  // The start takes one a state.

// Every index is a constant, so the choice among the arrays is made when compiling.
struct Known {
  double time;
  const double *constants, *inputs, *y;

  __device__ double operator[](int k) const {
    if (k == 0) return time;
    if (k <= CONSTANTS) return constants[k - 1];
    return k <= CONSTANTS + INPUTS ? inputs[k - 1 - CONSTANTS] : y[k - 1 - CONSTANTS - INPUTS];
  }
};

#define PROGRAM(name, body)                                                                      \
  __device__ __forceinline__ void name(const double* first, const double* second,                \
                                       const Known& known, double* out) body

PROGRAM(start, START)
PROGRAM(move, MOVE)
PROGRAM(observe, OBSERVE)
PROGRAM(link_density, LINK)
