// A series' model and workspace, and the team of lanes that serves it.
// The host defines the upper-case macros; gpustat/kalman/_system.py says what they mean.
#include "common/types.cuh"

constexpr int kStates = STATES, kUnknowns = UNKNOWNS, kColumns = UNKNOWNS ? UNKNOWNS : 1;
constexpr int kMean = kStates;  // The mean is a last column beside the covariance.

// For a team of one, every index is a constant after unrolling, so this lives in registers.
struct Workspace {
  double moments[kStates][(kStates + 1) | 1];  // An odd pitch avoids bank conflicts.
  double covariances[kStates], peak[kStates], full_mean[kStates];
  double loadings[kStates][kColumns], weights[kStates][kColumns];
  double factor[kColumns][kColumns + 1], doubt[kColumns], row[kColumns], size[kColumns];
};
static_assert(sizeof(Workspace) == WORKSPACE * sizeof(double));

template <int TEAM>
struct Team {
  // Loops are unrolled to keep a thread's arrays in registers; a team's are in memory anyway.
  static constexpr int kUnroll = TEAM == 1 ? 8 : 1;

  __device__ static int lane() { return threadIdx.x % TEAM; }

  __device__ static void sync() {
    if constexpr (TEAM > 1) __syncwarp(team_mask<TEAM>());
  }

  // Shares out body(0), ..., body(COUNT - 1), and waits until all are done.
  template <int COUNT, typename Body>
  __device__ static void share(Body body) {
#pragma unroll kUnroll
    for (int first = 0; first < COUNT; first += TEAM)
      if (first + lane() < COUNT) body(first + lane());
    sync();
  }

  // Every lane runs body(0), ..., body(COUNT - 1).
  template <int COUNT, typename Body>
  __device__ static void repeat(Body body) {
#pragma unroll kUnroll
    for (int i = 0; i < COUNT; ++i) body(i);
  }
};

// One of the model's arrays. A thread holds it in registers; a team reads it through the cache.
template <int TEAM, int ROWS, int COLUMNS>
struct Matrix {
  const double* __restrict__ values;
  i64 time_stride;
  double held[TEAM == 1 ? ROWS * COLUMNS : 1];

  __device__ Matrix(const double* all, const i64* strides, i64 series)
      : values(all + series * strides[0]), time_stride(strides[1]) {
    hold();
  }

  __device__ void advance() {
    if (time_stride) values += time_stride, hold();
  }

  __device__ void hold() {
    if constexpr (TEAM == 1) {
#pragma unroll
      for (int i = 0; i < ROWS * COLUMNS; ++i) held[i] = __ldg(values + i);
    }
  }

  __device__ double operator()(int i, int j) const {
    if constexpr (TEAM == 1) return held[i * COLUMNS + j];
    else return __ldg(values + i * COLUMNS + j);
  }
};

// Row i of `matrix` times x, where the row fits `pattern`. The tests fold away when unrolled.
template <typename Rows, typename Vector>
__device__ __forceinline__ double dot(const char* pattern, const Rows& matrix, int i, Vector x) {
  double total = -0.0;
#pragma unroll
  for (int j = 0; j < kStates; ++j) {
    if (pattern[j] == '+') total += x(j);
    if (pattern[j] == '-') total -= x(j);
    if (pattern[j] == '?') total = fma(matrix(i, j), x(j), total);
  }
  return total;
}

// Replaces the vector whose entries x(j) refers to by transition * x.
template <typename Rows, typename Vector>
__device__ __forceinline__ void transform(const Rows& transition, Vector x) {
  constexpr int kUnroll = kStates <= 32 ? kStates : 1;  // Bounds the time to compile.
  double old[kStates];
#pragma unroll
  for (int j = 0; j < kStates; ++j) old[j] = x(j);
#pragma unroll kUnroll
  for (int i = 0; i < kStates; ++i)
    x(i) = dot(&TRANSITION[i * (kStates + 1)], transition, i, [&](int j) { return old[j]; });
}
