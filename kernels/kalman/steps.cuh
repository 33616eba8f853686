// The filter's two steps, on a covariance or on its square root.
#include "kalman/model.cuh"

// An observation's prediction error, as if the diffuse start were 0. A variance below `floor` is
// rounding error, and is then not usable.
struct Innovation {
  bool present, usable;
  real expected, error, variance, floor, inverse, shrink;
};

template <int TEAM>
struct Steps {
  using Lanes = Team<TEAM>;
  Workspace& w;

  // For i >= j. Only the lower triangle is read, so rounding cannot build up an asymmetry.
  __device__ real cov(int i, int j) const {
    if constexpr (!SQUARE_ROOT)
      return w.moments[i][j];
    else
      return Lanes::template sum<kStates>([&](int k) { return w.moments[i][k] * w.moments[j][k]; });
  }

  // Finds the states' covariances with signal k, and returns its variance.
  template <typename Design>
  __device__ real signal_covariances(const Design& design, int k) {
    if constexpr (SQUARE_ROOT)
      Lanes::template parallel_for<kStates>([&](int j) {
        w.direction[j] = dot(DESIGN, design, k, [&](int i) { return w.moments[i][j]; });
      });
    const auto projection = [&](const real* row) {
      return Lanes::template sum<kStates>([&](int j) { return row[j] * w.direction[j]; });
    };
    Lanes::template parallel_for<kStates>([&](int i) {
      if constexpr (SQUARE_ROOT)
        w.covariances[i] = projection(w.moments[i]);
      else
        w.covariances[i] = dot(DESIGN, design, k, [&](int j) { return cov(max(i, j), min(i, j)); });
      if (k == 0) w.peak[i] = fmax(w.peak[i], cov(i, i));
    });
    if constexpr (SQUARE_ROOT) return projection(w.direction);
    else return dot(DESIGN, design, k, [&](int j) { return w.covariances[j]; });
  }

  // `shrink` is for Potter's update of a root: root (I - shrink direction direction').
  __device__ void condition(real error, real inverse, real shrink) {
    Lanes::template parallel_for<kStates>([&](int j) {
      const real gain = w.covariances[j] * inverse;
      w.moments[j][kMean] = fma(gain, error, w.moments[j][kMean]);
#pragma unroll kUnrollStates
      for (int i = 0; i < kStates; ++i) {
        if constexpr (SQUARE_ROOT)
          w.moments[j][i] -= shrink * w.covariances[j] * w.direction[i];
        else if (i >= j)
          w.moments[i][j] = w.moments[j][i] = fma(-gain, w.covariances[i], w.moments[i][j]);
      }
    });
  }

  // Conditions the state on `value`, which is variable k.
  template <typename Design>
  __device__ Innovation update(const Design& design, real obs_var, real offset, int k, real value) {
    Innovation v;
    v.present = value == value;
    v.expected = dot(DESIGN, design, k, [&](int i) { return w.moments[i][kMean]; });
    v.error = v.present ? value - offset - v.expected : 0;
    v.variance = obs_var + signal_covariances(design, k), v.floor = 0;
#pragma unroll kUnrollStates
    for (int j = 0; j < kStates; ++j)
      if (DESIGN[j] != '0')
        v.floor += design(k, j) * design(k, j) * real(PRECISION_FLOOR) * w.peak[j];
    v.usable = v.present && v.variance > v.floor;
    v.inverse = v.usable ? 1 / v.variance : 0;
    v.shrink = SQUARE_ROOT ? v.inverse / (1 + sqrt(obs_var * v.inverse)) : 0;
    condition(v.error, v.inverse, v.shrink);
    return v;
  }

  // With a root and ROTATES, the lower half of `wide` starts as [I, 0]. It ends as the old
  // standardised state in terms of the new one, and of a remainder that is independent of it.
  template <bool ROTATES, typename Square, typename Drift>
  __device__ void advance(const Square& transition, const Square& noise, const Drift& drift) {
    Lanes::template parallel_for<kStates + 1>(
        [&](int j) { transform(transition, [&](int i) -> real& { return w.moments[i][j]; }); });
    Lanes::template parallel_for<kStates>([&](int i) {
      w.moments[i][kMean] += drift(0, i);
#if SQUARE_ROOT
      Lanes::template repeat<kStates>([&](int j) {
        w.wide[i][j] = w.moments[i][j], w.wide[i][kStates + j] = noise(i, j);
        w.wide[kStates + i][j] = i == j, w.wide[kStates + i][kStates + j] = 0;
      });
#else
      transform(transition, [&](int j) -> real& { return w.moments[i][j]; });
      if constexpr (DIAGONAL_NOISE) w.moments[i][i] += noise(i, i);
      else Lanes::template repeat<kStates>([&](int j) { w.moments[i][j] += noise(j, i); });
#endif
    });
#if SQUARE_ROOT
    triangularise<TEAM, ROTATES ? 2 * kStates : kStates>(w);
    Lanes::template parallel_for<kStates>([&](int j) {
      Lanes::template repeat<kStates>([&](int i) { w.moments[i][j] = w.wide[i][j]; });
    });
#endif
  }
};
