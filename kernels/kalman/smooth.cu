// The smoother's backward pass: the twin of gpustat/kalman/_kernels/cpu/smoother.py, which explains
// the method. TRANSITION is the pattern of T', and the score is the last column of `information`.
#include "kalman/diffuse.cuh"

template <typename Real, typename Stored, int TEAM, int TEAMS, bool ON_CHIP>
__global__ void __launch_bounds__(TEAM * TEAMS)
    smooth_series(const double* transitions, Longs<2> strides, i64 count, i64 steps, int width,
                  double error_decay, Real* global_workspace, Real* tape, double* scores,
                  double* informations, double* score_loadings, double* equations, int fields,
                  double* totals, Stored* means, Stored* variances) {
  using Lanes = Team<TEAM>;
  const i64 series = global_thread() / TEAM;
  if (series >= count) return;
  Workspace in_registers;
  Workspace& w = select_workspace<TEAM, TEAMS, ON_CHIP>(in_registers, global_workspace, series);
  const auto copy_cumulants = [&](auto copy) {
    copy_moments<TEAM>(w.information, w.score_loadings, w, scores + series * kStates,
                       informations + series * kStates * kStates,
                       score_loadings + series * kStates * kDiffuse,
                       equations + series * kDiffuse * (kDiffuse + 2), copy);
  };
  if (!scores) {  // No segment follows, so only the start's final equations are loaded.
    Lanes::template parallel_for<kStates>([&](int i) {
      Lanes::template repeat<kStates + 1>(
          [&](int j) { w.information[i][j] = SQUARE_ROOT && i == j; });
      Lanes::template repeat<kDiffuse>([&](int j) { w.score_loadings[i][j] = 0; });
    });
    const double* rows = equations + series * kDiffuse * (kDiffuse + 2);
    Lanes::template parallel_for<kDiffuse>([&](int i) {
      Lanes::template repeat<kDiffuse + 2>(
          [&](int j) { w.equations[i][j] = rows[i * (kDiffuse + 2) + j]; });
    });
  } else {
    copy_cumulants([](real& to, double from) { to = from; });
  }
  real* cancellation = w.direction;
  Lanes::template parallel_for<kStates>([&](int i) { w.peak[i] = cancellation[i] = 0; });
  Matrix<TEAM, kStates, kStates> transition(transitions, strides.at, series, steps - 1);

  for (i64 t = steps - 1; t >= 0; --t) {
    if (t < steps - 1) transition.advance(-1);
    const Record<TEAM> record(tape, series, count, t, steps);
    const auto transposed = [&](int i, int j) {
      return SQUARE_ROOT ? record.rotation(i, j) : transition(j, i);
    };
    Lanes::template parallel_for<kStates + 1>([&](int j) {
      if (width || j == kMean)
        transform(transposed, [&](int i) -> real& { return w.information[i][j]; });
    });
    Lanes::template parallel_for<kDiffuse>([&](int j) {
      transform(transposed, [&](int i) -> real& { return w.score_loadings[i][j]; });
    });
#if SQUARE_ROOT
    if (width) {
      Lanes::template parallel_for<kStates>([&](int i) {
        Lanes::template repeat<kStates>([&](int j) {
          w.wide[i][j] = w.information[i][j];
          w.wide[i][kStates + j] = record.rotation(i, kStates + j);
        });
      });
      triangularise<TEAM, kStates>(w);
      Lanes::template parallel_for<kStates>([&](int j) {
        Lanes::template repeat<kStates>([&](int i) { w.information[i][j] = w.wide[i][j]; });
      });
    }
#else
    if (width)
      Lanes::template parallel_for<kStates>([&](int i) {
        transform(transposed, [&](int j) -> real& { return w.information[i][j]; });
      });
#endif

    Lanes::template parallel_for<kStates>([&](int i) {
      real* filtered = w.moments[i];
      Lanes::template repeat<kStates>([&](int j) { filtered[j] = record.moment(i, j); });
      const auto times = [&](auto& matrix, int j) {
        return Lanes::template sum<kStates>([&](int k) { return filtered[k] * matrix[k][j]; });
      };
      filtered[kMean] = record.moment(i, kMean) + times(w.information, kMean);
      Lanes::template repeat<kDiffuse>([&](int j) {
        const real old = record.loading(i, j);
        w.loadings[i][j] = significant(old - times(w.score_loadings, j), fabs(old));
      });
      if (width == 0) return;
      Lanes::template repeat<kStates>([&](int j) { w.product[i][j] = times(w.information, j); });
      w.peak[i] = fmax(w.peak[i], w.information[i][i]);
      if (!SQUARE_ROOT) cancellation[i] = fmax(cancellation[i], w.peak[i] * filtered[i]);
    });
    const auto cov = [&](int i, int j) {
      const real* other = SQUARE_ROOT ? w.product[j] : w.moments[j];
      const real total =
          Lanes::template sum<kStates>([&](int k) { return w.product[i][k] * other[k]; });
      return SQUARE_ROOT ? total : w.moments[i][j] - total;
    };
    Stored* mean_out = means + (series * steps + t) * REPORTED;
    Stored* var_out = variances + (series * steps + t) * width;
    const auto mean = [&](int i) { return w.moments[i][kMean]; };
    if constexpr (kDiffuse > 0) DiffuseStart<TEAM>{w}.write(mean_out, var_out, width, cov);
    else write_moments<TEAM>(mean_out, var_out, width, mean, cov);

    Lanes::template repeat<OBSERVED>([&](int from_last) {
      const int k = OBSERVED - 1 - from_last;
      const real inverse = record.inverse(k);
      // x += design (source - gains . x)
      const auto step_back = [&](real source, auto x) {
        const real weight =
            source - Lanes::template sum<kStates>([&](int i) { return record.gain(k, i) * x(i); });
        Lanes::template repeat<kStates>([&](int i) { x(i) += record.design(k, i) * weight; });
      };
      Lanes::template parallel_for<kStates + 1>([&](int j) {
        if (width || j == kMean)
          step_back(j == kMean ? record.error(k) * inverse : 0,
                    [&](int i) -> real& { return w.information[i][j]; });
      });
      Lanes::template parallel_for<kDiffuse>([&](int j) {
        step_back(record.row(k, j) * inverse,
                  [&](int i) -> real& { return w.score_loadings[i][j]; });
      });
      if (width && !SQUARE_ROOT)
        Lanes::template parallel_for<kStates>([&](int i) {
          step_back(record.design(k, i) * inverse,
                    [&](int j) -> real& { return w.information[i][j]; });
          if (inverse > 0) w.peak[i] *= real(error_decay);
        });
    });
  }

  if (scores) copy_cumulants([](real from, double& to) { to = from; });
  real largest = 0;
  Lanes::template repeat<kStates>([&](int i) { largest = fmax(largest, cancellation[i]); });
  if (Lanes::lane() == 0) totals[series * fields + kCancellation] = largest;
}
