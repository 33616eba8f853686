// The exact diffuse start: the twin of gpustat/kalman/_kernels/cpu/diffuse.py, which explains the
// method.
#include "kalman/model.cuh"

__device__ inline real significant(real value, real magnitude) {
  return fabs(value) > magnitude * NEGLIGIBLE + VANISHED ? value : 0;
}

template <int TEAM>
struct DiffuseStart {
  using Lanes = Team<TEAM>;
  Workspace& w;

  __device__ bool undetermined() const {
    bool empty = false;
    Lanes::template repeat<kDiffuse>([&](int i) { empty |= w.equations[i][kErrorVar] == EMPTY; });
    return empty;
  }

  // Finds observation k's row of loadings, and conditions the state's loadings on it.
  template <typename Design>
  __device__ void observe(const Design& design, int k, real inverse) {
    Lanes::template parallel_for<kDiffuse>([&](int column) {
      real total = 0, magnitude = 0;
      Lanes::template repeat<kStates>([&](int state) {
        if (DESIGN[state] == '0') return;
        const real term = design(k, state) * w.loadings[state][column];
        total += term, magnitude += fabs(term);
      });
      w.row[column] = total = significant(total, magnitude), w.magnitudes[column] = magnitude;
      Lanes::template repeat<kStates>([&](int state) {
        real& loading = w.loadings[state][column];
        loading = significant(loading - w.covariances[state] * inverse * total, fabs(loading));
      });
    });
  }

  template <typename Square>
  __device__ void advance(const Square& transition) {
    Lanes::template parallel_for<kDiffuse>(
        [&](int j) { transform(transition, [&](int i) -> real& { return w.loadings[i][j]; }); });
  }

  // Turns the observed row's error and variance, which assume a start of 0, into the true ones.
  // Returns false if the row fills an empty equation. The variance is then its factor of the
  // determinant.
  __device__ bool absorb(real& error, real& variance) {
    bool is_unspent = true;
    Lanes::template repeat<kDiffuse>([&](int i) {
      real* equation = w.equations[i];
      const real x = w.row[i], error_var = equation[kErrorVar], rhs = equation[kRhs];
      if (!is_unspent || x == 0) return;
      const bool fills = error_var == EMPTY, revises = !fills && error_var * x != 0;
      const real total_var = fills ? x * x : fma(error_var * x, x, variance);
      const real scale = fills || revises ? 1 / total_var : 0;
      const real keep = fills ? 0 : revises ? variance * scale : 1;
      const real gain = (fills ? x : error_var * x) * scale;
      Lanes::sync();
      Lanes::template parallel_for<kDiffuse>([&](int j) {
        if (j == i) {
          equation[kErrorVar] = fills ? variance * scale : error_var * keep;
          equation[kRhs] = fma(gain, error, keep * rhs);
        } else if (j > i) {
          const real explained = x * equation[j];
          equation[j] = fma(gain, w.row[j], keep * equation[j]);
          w.magnitudes[j] += fabs(explained);
          w.row[j] = significant(w.row[j] - explained, w.magnitudes[j]);
        }
      });
      error -= x * rhs, variance = total_var, is_unspent = !fills;
    });
    if (!is_unspent) error = 0;
    return is_unspent;
  }

  // Turns loadings on the start into `weights` on the equations' errors. Returns the mean with the
  // start integrated out, which is NaN if that leaves it unknown.
  __device__ real to_weights(real* weights, const real* loadings, const real* row_magnitudes,
                             real mean) const {
    Lanes::template repeat<kDiffuse>([&](int i) {
      real weight = loadings[i], magnitude = fabs(row_magnitudes[i]);
      Lanes::template repeat<kDiffuse>([&](int j) {
        if (j >= i) return;
        const real explained = weights[j] * w.equations[j][i];
        weight -= explained, magnitude += fabs(explained);
      });
      weights[i] = weight = significant(weight, magnitude);
      const bool is_unknown = w.equations[i][kErrorVar] == EMPTY && weight != 0;
      mean = is_unknown ? real(not_a_number()) : fma(weight, w.equations[i][kRhs], mean);
    });
    return mean;
  }

  __device__ real covariance(int i, int j) const {
    return Lanes::template sum<kDiffuse>(
        [&](int c) { return w.weights[i][c] * w.equations[c][kErrorVar] * w.weights[j][c]; });
  }

  // The moments of the observed row's value, with the start integrated out. One lane calls it.
  __device__ void predict(real& mean, real& variance) {
    mean = to_weights(w.weights[0], w.row, w.magnitudes, mean);
    variance += mean * 0 + covariance(0, 0);
  }

  __device__ void marginalise() {
    Lanes::template parallel_for<kStates>([&](int i) {
      w.full_mean[i] = to_weights(w.weights[i], w.loadings[i], w.loadings[i], w.moments[i][kMean]);
    });
  }

  // After `marginalise`, from the covariance given the start. It is NaN if either mean is.
  __device__ real full_cov(int i, int j, real known) const {
    return (w.full_mean[i] + w.full_mean[j]) * 0 + known + covariance(i, j);
  }

  // Writes the state's moments with the start integrated out.
  template <typename Stored, typename Cov>
  __device__ void write(Stored* means, Stored* variances, int width, Cov cov) {
    marginalise();
    write_moments<TEAM>(means, variances, width, [&](int i) { return w.full_mean[i]; },
                        [&](int i, int j) { return full_cov(i, j, cov(i, j)); });
  }

  // Whether the ordinary filter could take over without losing precision.
  template <typename Design, typename Variances>
  __device__ bool can_collapse(const Design& design, const Variances& obs_var) {
    real* full_var = w.covariances;  // Free between observations.
    Lanes::template parallel_for<kStates>(
        [&](int j) { full_var[j] = full_cov(j, j, w.moments[j][j]); });
    bool is_safe = true;
    if constexpr (VARIES) {
      Lanes::template repeat<kStates>(
          [&](int j) { is_safe &= full_var[j] <= w.moments[j][j] * WELL_DETERMINED; });
    } else {
      Lanes::template repeat<OBSERVED>([&](int k) {
        real without = obs_var(0, k), with_start = without;
        Lanes::template repeat<kStates>([&](int j) {
          const real weight = design(k, j) * design(k, j);
          without += weight * w.moments[j][j], with_start += weight * full_var[j];
        });
        is_safe &= with_start <= without * WELL_DETERMINED;
      });
    }
    Lanes::sync();
    return is_safe;
  }

  // Integrates the start out if that is safe, so that the ordinary filter can go on.
  template <typename Design, typename Variances>
  __device__ bool try_collapse(const Design& design, const Variances& obs_var) {
    marginalise();
    if (!can_collapse(design, obs_var)) return false;
    Lanes::template parallel_for<kStates>([&](int j) {
      w.moments[j][kMean] = w.full_mean[j];
      Lanes::template repeat<kStates>([&](int i) {
        if (i >= j) w.moments[i][j] = w.moments[j][i] = full_cov(i, j, w.moments[i][j]);
      });
      Lanes::template repeat<kDiffuse>([&](int column) { w.loadings[j][column] = 0; });
    });
    return true;
  }
};
