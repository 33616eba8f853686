// The exact diffuse start: the twin of gpustat/kalman/_kernels/cpu/diffuse.py, which explains the method.
#include "kalman/model.cuh"

__device__ inline real significant(real value, real size) {
  return fabs(value) > size * NEGLIGIBLE + VANISHED ? value : 0;
}

template <int TEAM>
struct DiffuseStart {
  using Lanes = Team<TEAM>;
  Workspace& w;

  __device__ bool undetermined() const {
    bool empty = false;
    Lanes::template repeat<kUnknowns>([&](int i) { empty |= w.equations[i][kDoubt] == EMPTY; });
    return empty;
  }

  // Finds observation k's row of loadings, and conditions the state's loadings on it.
  template <typename Design>
  __device__ void observe(const Design& design, int k, real inverse) {
    Lanes::template share<kUnknowns>([&](int column) {
      real total = 0, magnitude = 0;
      Lanes::template repeat<kStates>([&](int state) {
        if (DESIGN[state] == '0') return;
        const real term = design(k, state) * w.loadings[state][column];
        total += term, magnitude += fabs(term);
      });
      w.row[column] = total = significant(total, magnitude), w.size[column] = magnitude;
      Lanes::template repeat<kStates>([&](int state) {
        real& loading = w.loadings[state][column];
        loading = significant(loading - w.covariances[state] * inverse * total, fabs(loading));
      });
    });
  }

  // Turns the observed row's error and variance, which assume a start of 0, into the true ones.
  // False if it has none; the variance is then its factor of the determinant.
  __device__ bool absorb(real& error, real& variance) {
    bool live = true;
    Lanes::template repeat<kUnknowns>([&](int i) {
      real* equation = w.equations[i];
      const real x = w.row[i], doubt = equation[kDoubt], side = equation[kSide];
      if (!live || x == 0) return;
      const bool supplies = doubt == EMPTY, revises = !supplies && doubt * x != 0;
      const real widened = supplies ? x * x : fma(doubt * x, x, variance);
      const real scale = supplies || revises ? 1 / widened : 0;
      const real keep = supplies ? 0 : revises ? variance * scale : 1;
      const real gain = (supplies ? x : doubt * x) * scale;
      Lanes::sync();
      Lanes::template share<kUnknowns>([&](int j) {
        if (j == i) {
          equation[kDoubt] = supplies ? variance * scale : doubt * keep;
          equation[kSide] = fma(gain, error, keep * side);
        } else if (j > i) {
          const real explained = x * equation[j];
          equation[j] = fma(gain, w.row[j], keep * equation[j]);
          w.size[j] += fabs(explained);
          w.row[j] = significant(w.row[j] - explained, w.size[j]);
        }
      });
      error -= x * side, variance = widened, live = !supplies;
    });
    if (!live) error = 0;
    return live;
  }

  // Turns loadings on the start into `weights` on the equations' errors. Returns the mean with the
  // start integrated out, which is NaN if that leaves it unknown.
  __device__ real weigh(real* weights, const real* loadings, const real* sizes, real mean) const {
    Lanes::template repeat<kUnknowns>([&](int i) {
      real weight = loadings[i], size = fabs(sizes[i]);
      Lanes::template repeat<kUnknowns>([&](int j) {
        if (j >= i) return;
        const real explained = weights[j] * w.equations[j][i];
        weight -= explained, size += fabs(explained);
      });
      weights[i] = weight = significant(weight, size);
      const bool is_unknown = w.equations[i][kDoubt] == EMPTY && weight != 0;
      mean = is_unknown ? real(not_a_number()) : fma(weight, w.equations[i][kSide], mean);
    });
    return mean;
  }

  __device__ real covariance(int i, int j) const {
    return Lanes::template sum<kUnknowns>(
        [&](int c) { return w.weights[i][c] * w.equations[c][kDoubt] * w.weights[j][c]; });
  }

  // The moments of the observed row's value, with the start integrated out. One lane calls it.
  __device__ void predict(real& mean, real& variance) {
    mean = weigh(w.weights[0], w.row, w.size, mean);
    variance += mean * 0 + covariance(0, 0);
  }

  __device__ void marginalise() {
    Lanes::template share<kStates>([&](int i) {
      w.full_mean[i] = weigh(w.weights[i], w.loadings[i], w.loadings[i], w.moments[i][kMean]);
    });
  }

  // After `marginalise`, from the covariance given the start. It takes on a NaN of the means.
  __device__ real full_cov(int i, int j, real known) const {
    return (w.full_mean[i] + w.full_mean[j]) * 0 + known + covariance(i, j);
  }

  // Writes the state's moments with the start integrated out.
  template <typename Stored, typename Cov>
  __device__ void write(Stored* means, Stored* spreads, int width, Cov cov) {
    marginalise();
    write_moments<TEAM>(means, spreads, width, [&](int i) { return w.full_mean[i]; },
                        [&](int i, int j) { return full_cov(i, j, cov(i, j)); });
  }

  // Whether the ordinary filter could take over without losing precision.
  template <typename Design, typename Variances>
  __device__ bool is_harmless(const Design& design, const Variances& obs_var) {
    real* full_var = w.covariances;  // Free between observations.
    Lanes::template share<kStates>([&](int j) { full_var[j] = full_cov(j, j, w.moments[j][j]); });
    bool harmless = true;
    if constexpr (VARIES) {
      Lanes::template repeat<kStates>(
          [&](int j) { harmless &= full_var[j] <= w.moments[j][j] * WELL_DETERMINED; });
    } else {
      Lanes::template repeat<OBSERVED>([&](int k) {
        real without = obs_var(0, k), with_start = without;
        Lanes::template repeat<kStates>([&](int j) {
          const real weight = design(k, j) * design(k, j);
          without += weight * w.moments[j][j], with_start += weight * full_var[j];
        });
        harmless &= with_start <= without * WELL_DETERMINED;
      });
    }
    Lanes::sync();
    return harmless;
  }

  // Folds the start into the state for good.
  __device__ void collapse() {
    Lanes::template share<kStates>([&](int j) {
      w.moments[j][kMean] = w.full_mean[j];
      Lanes::template repeat<kStates>([&](int i) {
        if (i >= j) w.moments[i][j] = w.moments[j][i] = full_cov(i, j, w.moments[i][j]);
      });
      Lanes::template repeat<kUnknowns>([&](int column) { w.loadings[j][column] = 0; });
    });
  }
};
