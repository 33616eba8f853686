// The exact diffuse start: the twin of gpustat/kalman/_diffuse.py, which explains the method.
#include "kalman/model.cuh"

constexpr double kEmpty = -1;

__device__ inline double significant(double value, double size) {
  return fabs(value) > size * NEGLIGIBLE ? value : 0.0;
}

template <int TEAM>
struct DiffuseStart {
  using Lanes = Team<TEAM>;
  Workspace& w;

  __device__ void begin() {
    Lanes::template share<kUnknowns>([&](int column) {
      int earlier = 0;
      Lanes::template repeat<kStates>([&](int state) {
        w.loadings[state][column] = DIFFUSE[state] == '1' && earlier++ == column;
      });
      Lanes::template repeat<kUnknowns + 1>([&](int j) { w.factor[column][j] = 0; });
      w.doubt[column] = kEmpty;
    });
  }

  __device__ bool undetermined() const {
    bool empty = false;
    Lanes::template repeat<kUnknowns>([&](int i) { empty |= w.doubt[i] == kEmpty; });
    return empty;
  }

  // Turns the error and variance of observation k, which assume a start of 0, into the true ones.
  // False if it has none; the variance is then its factor of the determinant.
  template <typename Design>
  __device__ bool absorb(const Design& design, int k, double inverse, double& error, double& variance) {
    Lanes::template share<kUnknowns>([&](int column) {
      double total = 0, magnitude = 0;
      Lanes::template repeat<kStates>([&](int state) {
        if (DESIGN[state] == '0') return;
        const double term = design(k, state) * w.loadings[state][column];
        total += term, magnitude += fabs(term);
      });
      w.row[column] = total = significant(total, magnitude), w.size[column] = magnitude;
      Lanes::template repeat<kStates>([&](int state) {
        double& loading = w.loadings[state][column];
        loading = significant(loading - w.covariances[state] * inverse * total, fabs(loading));
      });
    });
    bool live = true;
    Lanes::template repeat<kUnknowns>([&](int i) {
      const double x = w.row[i], doubt = w.doubt[i], side = w.factor[i][kUnknowns];
      if (!live || x == 0) return;
      const bool supplies = doubt == kEmpty;
      const double widened = supplies ? x * x : fma(doubt * x, x, variance);
      const double scale = doubt == 0 ? 0 : 1 / widened;
      const double keep = supplies ? 0 : doubt == 0 ? 1 : variance * scale;
      const double gain = (supplies ? x : doubt * x) * scale;
      Lanes::sync();
      Lanes::template share<kUnknowns>([&](int j) {
        if (j == i) {
          w.doubt[i] = supplies ? variance * scale : doubt * keep;
          w.factor[i][kUnknowns] = fma(gain, error, keep * side);
        } else if (j > i) {
          const double explained = x * w.factor[i][j];
          w.factor[i][j] = fma(gain, w.row[j], keep * w.factor[i][j]);
          w.size[j] += fabs(explained);
          w.row[j] = significant(w.row[j] - explained, w.size[j]);
        }
      });
      error -= x * side, variance = widened, live = !supplies;
    });
    return live;
  }

  // Finds each state's mean with the start integrated out (NaN if that leaves it unknown), and
  // its loadings on the equations' errors, for `full_cov`.
  __device__ void marginalise() {
    Lanes::template share<kStates>([&](int state) {
      double total = w.moments[state][kMean];
      Lanes::template repeat<kUnknowns>([&](int i) {
        double weight = w.loadings[state][i], size = fabs(weight);
        Lanes::template repeat<kUnknowns>([&](int j) {
          if (j >= i) return;
          const double explained = w.weights[state][j] * w.factor[j][i];
          weight -= explained, size += fabs(explained);
        });
        w.weights[state][i] = weight = significant(weight, size);
        total = w.doubt[i] == kEmpty && weight != 0 ? not_a_number()
                                                    : fma(weight, w.factor[i][kUnknowns], total);
      });
      w.full_mean[state] = total;
    });
  }

  // For i >= j, after `marginalise`.
  __device__ double full_cov(int i, int j) const {
    double total = fma(w.full_mean[i] + w.full_mean[j], 0.0, w.moments[i][j]);  // Takes on NaN.
    Lanes::template repeat<kUnknowns>(
        [&](int c) { total = fma(w.weights[i][c] * w.doubt[c], w.weights[j][c], total); });
    return total;
  }

  // Whether the ordinary filter could take over without losing precision.
  template <typename Design, typename Variances>
  __device__ bool is_harmless(const Design& design, const Variances& obs_var) {
    double* full_var = w.covariances;  // Free between observations.
    Lanes::template share<kStates>([&](int j) { full_var[j] = full_cov(j, j); });
    bool harmless = true;
    if constexpr (VARIES) {
      Lanes::template repeat<kStates>(
          [&](int j) { harmless &= full_var[j] <= w.moments[j][j] * WELL_DETERMINED; });
    } else {
      Lanes::template repeat<OBSERVED>([&](int k) {
        double without = obs_var(0, k), with_start = without;
        Lanes::template repeat<kStates>([&](int j) {
          const double weight = design(k, j) * design(k, j);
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
        if (i >= j) w.moments[i][j] = w.moments[j][i] = full_cov(i, j);
      });
    });
  }
};
