// The elements of a scan over time, a segment to a team of lanes: the twin of
// gpustat/kalman/_kernels/cpu/elements.py, which explains them.
// Every state counts as diffuse here, so that the workspace has a column of loadings for each.
#include "kalman/diffuse.cuh"
#include "kalman/steps.cuh"

// `strides` holds the series and time strides of the six arrays before it.
// Segments are few, so the bounds let one block have all the registers that it needs.
template <typename Real, typename Stored, int TEAM, int TEAMS, bool ON_CHIP>
__global__ void __launch_bounds__(TEAM * TEAMS, 1)
    segment_elements(const double* transitions, const double* designs, const double* noises,
                     const double* obs_vars, const double* drifts, const double* offsets,
                     Longs<12> strides, const Stored* __restrict__ y, const double* references,
                     i64 count, i64 steps, Real* global_workspace, double* means, double* covs,
                     double* loadings, double* equations) {
  using Lanes = Team<TEAM>;
  const i64 segment = global_thread() / TEAM;
  if (segment >= count) return;
  Workspace in_registers;
  Workspace& w = select_workspace<TEAM, TEAMS, ON_CHIP>(in_registers, global_workspace, segment);
  Steps<TEAM> state{w};
  DiffuseStart<TEAM> start{w};

  Matrix<TEAM, kStates, kStates> transition(transitions, strides.at, segment);
  Matrix<TEAM, OBSERVED, kStates> design(designs, strides.at + 2, segment);
  Matrix<TEAM, kStates, kStates> noise(noises, strides.at + 4, segment);
  Matrix<TEAM, 1, OBSERVED> obs_var(obs_vars, strides.at + 6, segment);
  Matrix<TEAM, 1, kStates> drift(drifts, strides.at + 8, segment);
  Matrix<TEAM, 1, OBSERVED> offset(offsets, strides.at + 10, segment);
  Lanes::template parallel_for<kStates>([&](int i) {
    w.peak[i] = w.moments[i][kMean] = w.equations[i][kRhs] = w.equations[i][kErrorVar] = 0;
    Lanes::template repeat<kStates>([&](int j) {
      w.moments[i][j] = references[(segment * kStates + i) * kStates + j];
      w.loadings[i][j] = i == j, w.equations[i][j] = 0;
    });
  });

  for (i64 t = 0; t < steps; ++t) {
    if (VARIES && t > 0)
      transition.advance(), design.advance(), noise.advance(), obs_var.advance(), drift.advance(),
          offset.advance();
    Lanes::template repeat<OBSERVED>([&](int k) {
      const real value = y[(segment * steps + t) * OBSERVED + k];
      const real expected = dot(DESIGN, design, k, [&](int i) { return w.moments[i][kMean]; });
      const real error = value == value ? value - offset(0, k) - expected : 0;
      const real variance = obs_var(0, k) + state.signal_covariances(design, k);
      const real inverse = value == value && variance > 0 ? 1 / variance : 0;
      state.condition(error, inverse, 0);
      start.observe(design, k, inverse);
      Lanes::template parallel_for<kStates>([&](int i) {
        const real weight = w.row[i] * inverse;
        Lanes::template repeat<kStates>([&](int j) { w.equations[i][j] += weight * w.row[j]; });
        w.equations[i][kRhs] += weight * error;
      });
    });
    state.template advance<false>(transition, noise, drift);
    Lanes::template parallel_for<kStates>(
        [&](int j) { transform(transition, [&](int i) -> real& { return w.loadings[i][j]; }); });
  }

  constexpr int kSquare = kStates * kStates;
  copy_moments<TEAM>(w.moments, w.loadings, w, means + segment * kStates, covs + segment * kSquare,
                     loadings + segment * kSquare, equations + segment * kStates * (kStates + 2),
                     [](real from, double& to) { to = from; });
}
