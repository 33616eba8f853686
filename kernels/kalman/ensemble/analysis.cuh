// One update of one ensemble by a block: the twin of gpustat/kalman/_kernels/ensemble/analysis.py.
// ensemble/model.py there gives the algebra. Matrices are not padded.
#include "common/reduce.cuh"

enum Status { kOk, kSingular = 2, kNotFinite };  // As in gpustat/kalman/_kernels/totals.py.
enum Size { kMembers, kStates, kSteps, kObserved, kCovStride, kCovStep, kCorrelated, kDoubles };
enum Offset {  // The fields of `Offsets`.
  kAnomalies,
  kPredicted,
  kMeans,
  kErrors,
  kObsCov,
  kLocal,
  kLocalErrors,
  kTransposed,
  kGram,
  kRoot,
  kFactor,
  kSpare,
  kSecondRoot,
  kRhs,
  kWeights,
  kCross,
  kProduct,
  kResult,
  kEnd
};
constexpr int kLongSum = 128;  // A sum of this many terms takes a warp.

struct Job {
  Longs<8> sizes;
  Longs<19> offsets;
  const double* y;
  const i64 *lengths, *first_steps;
  const double* obs_cov;
  double *members, *mean, *var, *totals;
  const i64 *taper_starts, *taper_observations;
  const double* root_weights;
  double inflation;
  double* workspace;

  __device__ i64 size(Size which) const { return sizes.at[which]; }
  __device__ double* at(Offset which) const {
    return workspace + blockIdx.x * size(kDoubles) + offsets.at[which];
  }
};

// A warp or the whole block. All its threads wait before and after each step.
template <int SIZE>
struct Group {
  __device__ static void sync() {
    if constexpr (SIZE > kWarp) __syncthreads();
    else __syncwarp();
  }

  template <typename Body>
  __device__ static void each(int rows, int columns, Body body) {
    sync();
#pragma unroll 1
    for (int entry = threadIdx.x % SIZE; entry < rows * columns; entry += SIZE)
      body(entry / columns, entry % columns);
    sync();
  }

  // Calls store(i, j, the sum of term(i, j, k) over k).
  template <typename Term, typename Store>
  __device__ static void sums(int rows, int columns, int terms, Term term, Store store) {
    const bool is_long = terms >= kLongSum;
    const int team = is_long ? kWarp : 1, lane = threadIdx.x % team;
    sync();
#pragma unroll 1
    for (int entry = threadIdx.x % SIZE / team; entry < rows * columns; entry += SIZE / team) {
      const int i = entry / columns, j = entry % columns;
      double total = 0;
#pragma unroll 4
      for (int k = lane; k < terms; k += team) total += term(i, j, k);
      if (is_long) total = team_sum<kWarp>(total);
      if (lane == 0) store(i, j, total);
    }
    sync();
  }

  // The sum of term(k), in every thread.
  template <typename Term>
  __device__ static double sum(int terms, Term term) {
    double total = 0;
    sync();
#pragma unroll 1
    for (int k = threadIdx.x % kWarp; k < terms; k += kWarp) total += term(k);
    return team_sum<kWarp>(total);
  }

  // product = scale left right + diagonal I.
  __device__ static void multiply(double* product, const double* left, const double* right,
                                  int rows, int terms, int columns, double scale = 1,
                                  double diagonal = 0) {
    sums(
        rows, columns, terms,
        [&](int i, int j, int k) { return left[i * terms + k] * right[k * columns + j]; },
        [&](int i, int j, double x) {
          product[i * columns + j] = scale * x + diagonal * (i == j);
        });
  }

  // By Gauss and Jordan's elimination, which leaves the pivots on the matrix's diagonal.
  __device__ static void solve(double* matrix, double* vector, int size) {
    for (int k = 0; k < size; ++k)
      each(size, size - k, [&](int i, int column) {
        if (i == k) return;
        const double factor = matrix[i * size + k] / matrix[k * size + k];
        if (column) matrix[i * size + k + column] -= factor * matrix[k * size + k + column];
        else vector[i] -= factor * vector[k];
      });
    each(size, 1, [&](int k, int) { vector[k] /= matrix[k * size + k]; });
  }

  // As in ensemble/algebra.py.
  __device__ static bool inverse_root(double* root, double* matrix, double* factor, double* spare,
                                      int size) {
    double bound = 1, squares = 0, *result = root, *freed;
    each(size, size, [&](int i, int j) { root[i * size + j] = i == j; });
    for (int j = threadIdx.x % kWarp; j < size; j += kWarp) {
      double total = 0;
#pragma unroll 1
      for (int i = 0; i < size; ++i) {
        const double excess = matrix[i * size + j] - (i == j);
        total += fabs(excess), squares += excess * excess;
      }
      bound = fmax(bound, 1 + total);
    }
    bound = fmin(team_max<kWarp>(bound), 1 + sqrt(team_sum<kWarp>(squares)));
    if (bound > MAX_CONDITION) return false;
    const double tolerance = fmax(CONVERGED / sqrt(bound), ROUNDING);
    for (double low = 1 / sqrt(bound), unit = low; 1 - low > tolerance; unit = 1) {
      const double stretch = sqrt(3 / (1 + low + low * low)), step = stretch * unit;
      low = stretch * low * (3 - stretch * low * stretch * low) / 2;
      multiply(factor, root, matrix, size, size, size, -0.5 * step * step * step, 1.5 * step);
      multiply(spare, factor, root, size, size, size);
      freed = root, root = spare, spare = freed;
      if (1 - low <= tolerance) break;
      multiply(spare, matrix, factor, size, size, size);
      freed = matrix, matrix = spare, spare = freed;
    }
    each(size, size, [&](int i, int j) { result[i * size + j] = root[i * size + j]; });
    return true;
  }
};

using Block = Group<THREADS>;

// The states that share a transform. A missing observation is a row of zeros.
template <int SIZE>
struct Patch {
  using Team = Group<SIZE>;
  const Job& job;
  int count = 0, size = 0;

  __device__ double* at(Offset which) const {
    return job.at(which) + threadIdx.x / SIZE * (job.offsets.at[kEnd] - job.offsets.at[kLocal]);
  }

  // Makes the smaller of I + SS' and I + S'S, and the mean's weights, for one state or for all.
  // Returns whether any of their observations is present.
  __device__ bool solve(const double* y, int state) {
    const int members = job.size(kMembers);
    const i64 first = state < 0 ? 0 : job.taper_starts[state];
    count = state < 0 ? job.size(kObserved) : job.taper_starts[state + 1] - first;
    size = min(count, members);
    const auto source = [&](int k) { return state < 0 ? k : job.taper_observations[first + k]; };
    if (Team::sum(count, [&](int k) { return y[source(k)] == y[source(k)]; }) == 0) return false;

    double *s = at(kLocal), *d = at(kLocalErrors), *gram = at(kGram), *rhs = at(kRhs);
    Team::each(count, members, [&](int k, int j) {
      const i64 row = source(k);
      const bool present = y[row] == y[row];
      const double weight = state < 0 ? 1 : job.root_weights[first + k];
      s[k * members + j] = present ? weight * job.at(kPredicted)[row * members + j] : 0;
      if (j == 0) d[k] = present ? weight * job.at(kErrors)[row] : 0;
    });
    const bool is_narrow = size < members;
    const int across = is_narrow ? members : 1, along = is_narrow ? 1 : members;
    Team::sums(
        size, size, is_narrow ? members : count,
        [&](int i, int j, int k) { return s[i * across + k * along] * s[j * across + k * along]; },
        [&](int i, int j, double x) {
          at(kSpare)[i * size + j] = gram[i * size + j] = x + (i == j);
        });
    Team::sums(
        size, 1, is_narrow ? 1 : count,
        [&](int i, int, int k) { return is_narrow ? d[i] : s[k * members + i] * d[k]; },
        [&](int i, int, double x) { at(kWeights)[i] = rhs[i] = x; });
    Team::solve(at(kSpare), at(kWeights), size);
    return true;
  }

  // The log-determinant and the quadratic form of the whitened errors, after `solve`.
  __device__ double deviance() const {
    const double* d = at(kLocalErrors);
    double squares = Team::sum(size, [&](int k) { return at(kRhs)[k] * at(kWeights)[k]; });
    if (size == job.size(kMembers))
      squares = Team::sum(count, [&](int k) { return d[k] * d[k]; }) - squares;
    return squares * (job.size(kMembers) - 1) +
           Team::sum(size, [&](int k) { return log(fabs(at(kSpare)[k * size + k])); });
  }

  // Updates these states' means and anomalies. Returns whether that worked.
  __device__ bool transform(int first, int rows) const {
    const int members = job.size(kMembers);
    const bool is_narrow = size < members;
    double *x = job.at(kAnomalies) + i64(first) * members, *root = at(kRoot), *gram = at(kGram);
    double *factor = at(kFactor), *spare = at(kSpare), *result = at(kResult);
    if (!Team::inverse_root(root, gram, factor, spare, size)) return false;
    double *left = x, *right = root, *cross = x;
    if (is_narrow) {
      Team::each(size, size,
                 [&](int i, int j) { gram[i * size + j] = root[i * size + j] + (i == j); });
      Team::inverse_root(at(kSecondRoot), gram, factor, spare, size);
      Team::multiply(factor, at(kSecondRoot), root, size, size, size);
      Team::multiply(spare, factor, factor, size, size, size);
      left = at(kProduct), right = at(kLocal), cross = at(kCross);
      Team::sums(
          rows, size, members,
          [&](int i, int j, int k) { return x[i * members + k] * right[j * members + k]; },
          [&](int i, int j, double total) { cross[i * size + j] = total; });
      Team::multiply(left, cross, spare, rows, size, size, -1);
    }
    Team::multiply(result, left, right, rows, size, members);
    Team::sums(
        rows, 1, size, [&](int i, int, int k) { return cross[i * size + k] * at(kWeights)[k]; },
        [&](int i, int, double shift) { job.at(kMeans)[first + i] += shift; });
    Team::each(rows, members, [&](int i, int j) {
      const int entry = i * members + j;
      x[entry] = job.inflation * (result[entry] + (is_narrow ? x[entry] : 0));
    });
    return true;
  }
};

// Takes each row's mean from it.
__device__ inline void centre(double* matrix, double* means, int rows, int members) {
  Block::sums(
      rows, 1, members, [&](int i, int, int k) { return matrix[i * members + k]; },
      [&](int i, int, double total) { means[i] = total / members; });
  Block::each(rows, members, [&](int i, int j) { matrix[i * members + j] -= means[i]; });
}

// Makes S and d, and adds the errors' deviance. Returns whether their covariance allows it.
__device__ inline bool whiten(const Job& job, const double* y, i64 t, double& deviance) {
  const int size = job.size(kObserved), members = job.size(kMembers);
  const bool is_correlated = job.size(kCorrelated);
  const double* given = job.obs_cov + blockIdx.x * job.size(kCovStride) + t * job.size(kCovStep);
  double *s = job.at(kPredicted), *d = job.at(kErrors), *cov = job.at(kObsCov);
  Block::each(size, 1, [&](int k, int) { d[k] = y[k] - d[k]; });
  if (is_correlated) {
    Block::each(size, size, [&](int i, int j) { cov[i * size + j] = given[i * size + j]; });
    for (int k = 0; k < size; ++k) {
      if (y[k] != y[k]) continue;
      if (!(cov[k * size + k] > ZERO_PIVOT * given[k * size + k])) return false;
      Block::each(size - k - 1, members + size - k, [&](int row, int j) {
        const int i = k + 1 + row, column = k + j - members;
        const double gain = cov[i * size + k] / cov[k * size + k];
        if (j < members) s[i * members + j] -= gain * s[k * members + j];
        else if (column == k) d[i] -= gain * d[k];
        else if (column <= i) cov[i * size + column] -= gain * cov[column * size + k];
      });
    }
  }
  const auto variance = [&](int k) { return is_correlated ? cov[k * size + k] : given[k]; };
  Block::each(size, members + 1, [&](int k, int j) {
    (j < members ? s[k * members + j] : d[k]) *= 1 / sqrt(variance(k) * (members - 1));
  });
  deviance +=
      Block::sum(size, [&](int k) { return y[k] == y[k] ? LOG_TWO_PI + log(variance(k)) : 0; });
  return true;
}

// Updates the members, and writes the moments and the totals. Returns whether all went well.
__device__ inline bool analyse(const Job& job, i64 t) {
  const int states = job.size(kStates), members = job.size(kMembers);
  const i64 row = blockIdx.x * job.size(kSteps) + t;
  const double* y = job.y + row * job.size(kObserved);
  double *x = job.at(kAnomalies), *means = job.at(kMeans), deviance = 0;
  centre(x, means, states, members);
  centre(job.at(kPredicted), job.at(kErrors), job.size(kObserved), members);
  bool is_usable = whiten(job, y, t, deviance);

  // The likelihood comes from the patch of all the states, even if the filter is local.
  if (Patch<THREADS> whole{job}; is_usable && whole.solve(y, -1)) {
    deviance += whole.deviance();
    __syncthreads();
    if (!job.taper_starts) is_usable = whole.transform(0, states);
    for (int state = threadIdx.x / kWarp; job.taper_starts && state < states;
         state += THREADS / kWarp)
      if (Patch<kWarp> patch{job}; patch.solve(y, state)) is_usable &= patch.transform(state, 1);
  }

  double *mean = job.mean + row * states, *var = job.var + row * states;
  Block::sums(
      states, 1, members,
      [&](int i, int, int k) { return x[i * members + k] * x[i * members + k]; },
      [&](int i, int, double total) { mean[i] = means[i], var[i] = total / (members - 1); });
  Block::each(states, members, [&](int i, int j) { x[i * members + j] += means[i]; });
  deviance += 0 * Block::sum(states, [&](int i) { return mean[i] + var[i]; });
  const bool has_failed = block_sum(int(!is_usable)) > 0;
  const int status = !(fabs(deviance) < infinity()) ? kNotFinite : has_failed ? kSingular : kOk;
  if (threadIdx.x == 0)
    job.totals[2 * blockIdx.x] += deviance, job.totals[2 * blockIdx.x + 1] = status;
  return status == kOk;
}

// From (series, members, rows) to a row for each variable.
__device__ inline void put(const Job& job, Offset target, const double* by_member, int rows) {
  const int members = job.size(kMembers);
  by_member += i64(blockIdx.x) * members * rows;
  Block::each(members, rows,
              [&](int j, int i) { job.at(target)[i * members + j] = by_member[j * rows + i]; });
}

__device__ inline void take_members(const Job& job) {
  const int members = job.size(kMembers), rows = job.size(kStates);
  double* by_member = job.members + i64(blockIdx.x) * members * rows;
  Block::each(members, rows,
              [&](int j, int i) { by_member[j * rows + i] = job.at(kAnomalies)[i * members + j]; });
}
