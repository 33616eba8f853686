// A series' model and workspace, and the team of lanes that serves it.
// The host defines the upper-case macros; gpustat/kalman/_kernels/system.py says what they mean.
#include "common/types.cuh"

using real = REAL;
constexpr int kStates = STATES, kDiffuse = DIFFUSE_STATES;
constexpr int kColumns = DIFFUSE_STATES ? DIFFUSE_STATES : 1;
constexpr int kMean = kStates;                            // The mean follows the covariance.
constexpr int kRhs = kDiffuse, kErrorVar = kDiffuse + 1;  // The last columns of the equations.
constexpr int kPitch = (kStates + 1) | 1;                 // An odd pitch avoids bank conflicts.
constexpr int kUnrollStates = GENERAL ? 1 : kStates;

// The twins of those in gpustat/kalman/_kernels/totals.py.
enum Status { kOk, kUndetermined, kSingular, kNotFinite };
enum Total {
  kLoglik,
  kStatus,
  kCancellation,
  kSquares,
  kLogDeterminant,
  kInformative,
  kDiffuseSteps,
  kTotals
};

// For a team of one, every index is a constant after unrolling, so this lives in registers.
struct Workspace {
  real moments[kStates][kPitch];
  real covariances[kStates], direction[kStates], peak[kStates], full_mean[kStates];
  real loadings[kStates][kColumns], weights[kStates][kColumns];
  real equations[kColumns][kColumns + 2], row[kColumns], magnitudes[kColumns];
#if SQUARE_ROOT
  real wide[2 * kStates][2 * kStates + 1];
#endif
#if BACKWARD
  real information[kStates][kPitch], product[kStates][kPitch], score_loadings[kStates][kColumns];
#endif
};
static_assert(sizeof(Workspace) <= WORKSPACE * sizeof(real));

// TEAM neighbouring lanes of a warp, or a whole block.
template <int TEAM>
struct Team {
  // Unrolling keeps a thread's arrays in registers, and lets a team's loads from memory overlap.
  static constexpr int kUnroll = kStates <= 16 ? 16 : 4;

  __device__ static int lane() { return threadIdx.x % TEAM; }

  __device__ static void sync() {
    if constexpr (TEAM > kWarp) __syncthreads();
    else if constexpr (TEAM > 1) __syncwarp(team_mask<TEAM>());
  }

  // Divides body(0), ..., body(COUNT - 1) among the lanes, and waits until all are done.
  template <int COUNT, typename Body>
  __device__ static void parallel_for(Body body) {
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

  template <int COUNT, typename Term>
  __device__ static real sum(Term term) {
    real total = 0;
    repeat<COUNT>([&](int i) { total += term(i); });
    return total;
  }
};

template <int TEAM, int TEAMS, bool ON_CHIP>
__device__ Workspace& select_workspace(Workspace& in_registers, real* global_workspace,
                                       i64 series) {
  if constexpr (TEAM == 1) {
    return in_registers;
  } else if constexpr (ON_CHIP) {
    __shared__ Workspace shared[TEAMS];
    return shared[threadIdx.x / TEAM];
  } else {
    return reinterpret_cast<Workspace*>(global_workspace)[series];
  }
}

// One of the model's arrays. A thread holds it in registers; a team reads it through the cache.
template <int TEAM, int ROWS, int COLUMNS>
struct Matrix {
  const double* __restrict__ values;
  i64 time_stride;
  real cached[TEAM == 1 ? ROWS * COLUMNS : 1];

  __device__ Matrix(const double* all, const i64* strides, i64 series, i64 t = 0)
      : values(all + series * strides[0] + t * strides[1]), time_stride(strides[1]) {
    load();
  }

  __device__ void advance(int steps = 1) {
    if (time_stride) values += steps * time_stride, load();
  }

  __device__ void load() {
    if constexpr (TEAM == 1) {
#pragma unroll
      for (int i = 0; i < ROWS * COLUMNS; ++i) cached[i] = __ldg(values + i);
    }
  }

  __device__ real operator()(int i, int j) const {
    if constexpr (TEAM == 1) return cached[i * COLUMNS + j];
    else return __ldg(values + i * COLUMNS + j);
  }
};

// What one step leaves for the smoother. Teams of one interleave theirs, to coalesce.
template <int TEAM>
struct Record {
  static constexpr int kObservation = 2 * kStates + 2 + kDiffuse;
  static constexpr int kMoments = OBSERVED * kObservation, kWidth = kStates + 1 + kDiffuse;
  real* values;
  i64 stride;

  __device__ Record(real* tape, i64 series, i64 count, i64 t, i64 steps)
      : values(TEAM == 1 ? tape + t * RECORD * count + series
                         : tape + (series * steps + t) * RECORD),
        stride(TEAM == 1 ? count : 1) {}

  __device__ real& at(int i) const { return values[i * stride]; }
  __device__ real& design(int k, int i) const { return at(k * kObservation + i); }
  __device__ real& gain(int k, int i) const { return design(k, kStates + i); }
  __device__ real& error(int k) const { return gain(k, kStates); }
  __device__ real& inverse(int k) const { return gain(k, kStates + 1); }
  __device__ real& row(int k, int column) const { return gain(k, kStates + 2 + column); }
  __device__ real& moment(int i, int j) const { return at(kMoments + j * kStates + i); }
  __device__ real& loading(int i, int column) const { return moment(i, kStates + 1 + column); }
  __device__ real& rotation(int i, int j) const { return moment(i, kWidth + j); }
};

// Row i of `matrix` times x, where the row fits `pattern`. The tests fold away when unrolled.
template <typename Rows, typename Vector>
__device__ __forceinline__ real dot(const char* pattern, const Rows& matrix, int i, Vector x) {
  real total = -0.0;
#pragma unroll kUnrollStates
  for (int j = 0; j < kStates; ++j) {
    if (pattern[j] == '+') total += x(j);
    if (pattern[j] == '-') total -= x(j);
    if (pattern[j] == '?') total = fma(matrix(i, j), x(j), total);
  }
  return total;
}

#if GENERAL
// Where the transition is not 0: row i has the columns from kRowStarts[i] on.
__device__ const int kRowStarts[] = {ROW_STARTS};
__device__ const short kRowColumns[] = {ROW_COLUMNS};
#endif

// Replaces the vector whose entries x(j) refers to by transition * x.
template <typename Rows, typename Vector>
__device__ __forceinline__ void transform(const Rows& transition, Vector x) {
  real old[kStates];
#pragma unroll kUnrollStates
  for (int j = 0; j < kStates; ++j) old[j] = x(j);
#pragma unroll kUnrollStates
  for (int i = 0; i < kStates; ++i) {
#if GENERAL
    real total = 0;
    for (int entry = kRowStarts[i]; entry < kRowStarts[i + 1]; ++entry)
      total = fma(transition(i, kRowColumns[entry]), old[kRowColumns[entry]], total);
    x(i) = total;
#else
    x(i) = dot(&TRANSITION[i * (kStates + 1)], transition, i, [&](int j) { return old[j]; });
#endif
  }
}

#if SQUARE_ROOT
// Reflects the columns of the first ROWS rows (Householder) until kStates rows are lower
// triangular.
template <int TEAM, int ROWS>
__device__ void triangularise(Workspace& w) {
  for (int i = 0; i < kStates; ++i) {
    real* normal = w.wide[i];
    real squares = 0;
    for (int j = i; j < 2 * kStates; ++j) squares += normal[j] * normal[j];
    const real norm = sqrt(squares), diagonal = normal[i] > 0 ? -norm : norm;
    const real first = normal[i] - diagonal, scale = norm > 1e-150 ? 1 / (first * diagonal) : 0;
    Team<TEAM>::template parallel_for<ROWS>([&](int other) {
      if (other <= i) return;
      real* row = w.wide[other];
      real projection = first * row[i];
      for (int j = i + 1; j < 2 * kStates; ++j) projection += normal[j] * row[j];
      row[i] += projection * scale * first;
      for (int j = i + 1; j < 2 * kStates; ++j) row[j] += projection * scale * normal[j];
    });
    Team<TEAM>::template parallel_for<kStates>([&](int j) {
      if (j >= i) normal[j] = j == i ? diagonal : 0;
    });
  }
}
#endif

// `width` is REPORTED for variances, its square for matrices, or 0.
// cov(i, j) is called with i >= j.
template <int TEAM, typename Stored, typename Mean, typename Cov>
__device__ void write_moments(Stored* means, Stored* variances, int width, Mean mean, Cov cov) {
  Team<TEAM>::template parallel_for<REPORTED>([&](int i) {
    means[i] = mean(i);
    if (width == 0) return;
    const real variance = cov(i, i);
    variances[width == REPORTED ? i : i * REPORTED + i] = variance < 0 ? 0 : variance;
    if (width == REPORTED) return;
    Team<TEAM>::template repeat<REPORTED>([&](int j) {
      if (j < i) variances[i * REPORTED + j] = variances[j * REPORTED + i] = cov(i, j);
    });
  });
}

// Calls copy(value in the workspace, value in memory) for one series' `Moments`, whose mean and
// covariance are `moments` here.
template <int TEAM, typename Value, typename Copy>
__device__ void copy_moments(real (*moments)[kPitch], real (*loadings)[kColumns], Workspace& w,
                             Value* mean, Value* cov, Value* all_loadings, Value* equations,
                             Copy copy) {
  using Lanes = Team<TEAM>;
  Lanes::template parallel_for<kStates>([&](int i) {
    copy(moments[i][kMean], mean[i]);
    Lanes::template repeat<kStates>([&](int j) { copy(moments[i][j], cov[i * kStates + j]); });
    Lanes::template repeat<kDiffuse>(
        [&](int j) { copy(loadings[i][j], all_loadings[i * kDiffuse + j]); });
  });
  Lanes::template parallel_for<kDiffuse>([&](int i) {
    Lanes::template repeat<kDiffuse + 2>(
        [&](int j) { copy(w.equations[i][j], equations[i * (kDiffuse + 2) + j]); });
  });
}
