// The smoother's backward pass: the twin of gpustat/kalman/_kernels/cpu/smoother.py, which explains it.
// TRANSITION is the pattern of T', and the score is the last column of `information`.
#include "kalman/diffuse.cuh"

template <typename Real, typename Stored, int TEAM, int TEAMS, bool ON_CHIP>
__global__ void __launch_bounds__(TEAM * TEAMS) smooth_series(
    const double* transitions, Longs<2> strides, i64 count, i64 steps, int width, double fading,
    Real* overflow, Real* tape, double* scores, double* informations, double* score_loadings,
    double* equations, int fields, double* totals, Stored* means, Stored* spreads) {
  using Lanes = Team<TEAM>;
  const i64 series = global_thread() / TEAM;
  if (series >= count) return;
  Workspace own;
  Workspace& w = place_workspace<TEAM, TEAMS, ON_CHIP>(own, overflow, series);
  const auto pair_later = [&](auto copy) {
    pair_moments<TEAM>(w.information, w.score_loadings, w, scores + series * kStates,
                       informations + series * kStates * kStates, score_loadings + series * kStates * kUnknowns,
                       equations + series * kUnknowns * (kUnknowns + 2), copy);
  };
  if (!scores) {  // Nothing comes later, but the filter has left the start's final equations.
    Lanes::template share<kStates>([&](int i) {
      Lanes::template repeat<kStates + 1>([&](int j) { w.information[i][j] = SQUARE_ROOT && i == j; });
      Lanes::template repeat<kUnknowns>([&](int j) { w.score_loadings[i][j] = 0; });
    });
    const double* rows = equations + series * kUnknowns * (kUnknowns + 2);
    Lanes::template share<kUnknowns>([&](int i) {
      Lanes::template repeat<kUnknowns + 2>([&](int j) { w.equations[i][j] = rows[i * (kUnknowns + 2) + j]; });
    });
  } else {
    pair_later([](real& to, double from) { to = from; });
  }
  real* strain = w.direction;
  Lanes::template share<kStates>([&](int i) { w.peak[i] = strain[i] = 0; });
  Matrix<TEAM, kStates, kStates> transition(transitions, strides.at, series, steps - 1);

  for (i64 t = steps - 1; t >= 0; --t) {
    if (t < steps - 1) transition.advance(-1);
    const Record<TEAM> record(tape, series, count, t, steps);
    const auto back = [&](int i, int j) { return SQUARE_ROOT ? record.rotation(i, j) : transition(j, i); };
    Lanes::template share<kStates + 1>([&](int j) {
      if (width || j == kMean) transform(back, [&](int i) -> real& { return w.information[i][j]; });
    });
    Lanes::template share<kUnknowns>(
        [&](int j) { transform(back, [&](int i) -> real& { return w.score_loadings[i][j]; }); });
#if SQUARE_ROOT
    if (width) {
      Lanes::template share<kStates>([&](int i) {
        Lanes::template repeat<kStates>([&](int j) {
          w.wide[i][j] = w.information[i][j], w.wide[i][kStates + j] = record.rotation(i, kStates + j);
        });
      });
      triangularise<TEAM, kStates>(w);
      Lanes::template share<kStates>([&](int j) {
        Lanes::template repeat<kStates>([&](int i) { w.information[i][j] = w.wide[i][j]; });
      });
    }
#else
    if (width)
      Lanes::template share<kStates>(
          [&](int i) { transform(back, [&](int j) -> real& { return w.information[i][j]; }); });
#endif

    Lanes::template share<kStates>([&](int i) {
      real* filtered = w.moments[i];
      Lanes::template repeat<kStates>([&](int j) { filtered[j] = record.moment(i, j); });
      const auto times = [&](auto& matrix, int j) {
        return Lanes::template sum<kStates>([&](int k) { return filtered[k] * matrix[k][j]; });
      };
      filtered[kMean] = record.moment(i, kMean) + times(w.information, kMean);
      Lanes::template repeat<kUnknowns>([&](int j) {
        const real old = record.loading(i, j);
        w.loadings[i][j] = significant(old - times(w.score_loadings, j), fabs(old));
      });
      if (width == 0) return;
      Lanes::template repeat<kStates>([&](int j) { w.product[i][j] = times(w.information, j); });
      w.peak[i] = fmax(w.peak[i], w.information[i][i]);
      if (!SQUARE_ROOT) strain[i] = fmax(strain[i], w.peak[i] * filtered[i]);
    });
    const auto cov = [&](int i, int j) {
      const real* other = SQUARE_ROOT ? w.product[j] : w.moments[j];
      const real total = Lanes::template sum<kStates>([&](int k) { return w.product[i][k] * other[k]; });
      return SQUARE_ROOT ? total : w.moments[i][j] - total;
    };
    Stored *mean_out = means + (series * steps + t) * REPORTED, *spread_out = spreads + (series * steps + t) * width;
    if constexpr (kUnknowns > 0) DiffuseStart<TEAM>{w}.write(mean_out, spread_out, width, cov);
    else write_moments<TEAM>(mean_out, spread_out, width, [&](int i) { return w.moments[i][kMean]; }, cov);

    Lanes::template repeat<OBSERVED>([&](int from_last) {
      const int k = OBSERVED - 1 - from_last;
      const real inverse = record.inverse(k);
      // x += design (source - gains . x)
      const auto step_back = [&](real source, auto x) {
        const real weight = source - Lanes::template sum<kStates>([&](int i) { return record.gain(k, i) * x(i); });
        Lanes::template repeat<kStates>([&](int i) { x(i) += record.design(k, i) * weight; });
      };
      Lanes::template share<kStates + 1>([&](int j) {
        if (width || j == kMean)
          step_back(j == kMean ? record.error(k) * inverse : 0, [&](int i) -> real& { return w.information[i][j]; });
      });
      Lanes::template share<kUnknowns>([&](int j) {
        step_back(record.row(k, j) * inverse, [&](int i) -> real& { return w.score_loadings[i][j]; });
      });
      if (width && !SQUARE_ROOT)
        Lanes::template share<kStates>([&](int i) {
          step_back(record.design(k, i) * inverse, [&](int j) -> real& { return w.information[i][j]; });
          if (inverse > 0) w.peak[i] *= real(fading);
        });
    });
  }

  if (scores) pair_later([](real from, double& to) { to = from; });
  real largest = 0;
  Lanes::template repeat<kStates>([&](int i) { largest = fmax(largest, strain[i]); });
  if (Lanes::lane() == 0) totals[series * fields + kStrain] = largest;
}
