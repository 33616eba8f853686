// The Kalman filter: a team of TEAM lanes runs one series from start to end, taking the
// observations of a row one at a time.
#include "kalman/likelihood.cuh"

enum Mode { kLikelihood, kFilter, kForecast, kSmooth };

// A series' observations in order. Teams of one would each touch a different cache line, so
// their warp loads tiles of neighbouring values together.
template <typename Stored, int TEAM, int TEAMS>
struct Observations {
  static constexpr int kTile = 16;
  const Stored* __restrict__ y;
  const i64* __restrict__ rows;
  i64 count, length, series, position;

  __device__ i64 start(i64 owner) const { return (rows ? rows[owner] : owner) * length; }

  __device__ real next() {
    if constexpr (TEAM > 1) {
      return y[start(series) + position++];
    } else {
      __shared__ Stored tile[TEAMS][kTile + 1];
      if (position % kTile == 0) {
        const int lane = threadIdx.x % kWarp, column = lane % kTile;
        __syncwarp();
#pragma unroll 8
        for (int pass = 0; pass < kTile; ++pass) {
          const int row = threadIdx.x - lane + pass * (kWarp / kTile) + lane / kTile;
          const i64 owner = min(i64(blockIdx.x) * TEAMS + row, count - 1);
          tile[row][column] = y[start(owner) + min(position + column, length - 1)];
        }
        __syncwarp();
      }
      return tile[threadIdx.x][position++ % kTile];
    }
  }
};

// `strides` holds the series and time strides of the ten arrays before it. `rows`, `lengths` and
// `earlier` may be null, as in `Inputs`, and so may the last state's arrays.
template <typename Real, typename Stored, int TEAM, int TEAMS, bool ON_CHIP, int MODE>
__global__ void __launch_bounds__(TEAM * TEAMS)
    filter_series(const double* transitions, const double* designs, const double* noises,
                  const double* obs_vars, const double* drifts, const double* offsets,
                  const double* first_means, const double* first_covs, const double* first_loadings,
                  const double* first_equations, Longs<20> strides, const Stored* __restrict__ y,
                  const i64* rows, const i64* lengths, const double* earlier, i64 count, i64 steps,
                  i64 horizon, int width, Real* global_workspace, Real* tape, int fields,
                  double* totals, double* last_means, double* last_covs, double* last_loadings,
                  double* last_equations, Stored* means, Stored* variances, Stored* innovations,
                  Stored* innovation_vars) {
  using Lanes = Team<TEAM>;
  // Threads past the last series repeat it, because they help to load its tiles.
  const bool is_padding = global_thread() / TEAM >= count;
  if (is_padding && TEAM > 1) return;
  const i64 series = is_padding ? count - 1 : global_thread() / TEAM;
  const i64 length = lengths ? lengths[series] : steps;
  const bool writes = !is_padding && Lanes::lane() == 0;

  Workspace in_registers;
  Workspace& w = select_workspace<TEAM, TEAMS, ON_CHIP>(in_registers, global_workspace, series);
  Steps<TEAM> state{w};
  DiffuseStart<TEAM> start{w};
  const auto mean = [&](int i) { return w.moments[i][kMean]; };
  const auto cov = [&](int i, int j) { return state.cov(i, j); };

  Matrix<TEAM, kStates, kStates> transition(transitions, strides.at, series);
  Matrix<TEAM, OBSERVED, kStates> design(designs, strides.at + 2, series);
  Matrix<TEAM, kStates, kStates> noise(noises, strides.at + 4, series);
  Matrix<TEAM, 1, OBSERVED> obs_var(obs_vars, strides.at + 6, series);
  Matrix<TEAM, 1, kStates> drift(drifts, strides.at + 8, series);
  Matrix<TEAM, 1, OBSERVED> offset(offsets, strides.at + 10, series);
  Lanes::template parallel_for<kStates>([&](int i) { w.peak[i] = 0; });
  copy_moments<TEAM>(w.moments, w.loadings, w, first_means + series * strides.at[12],
                     first_covs + series * strides.at[14], first_loadings + series * strides.at[16],
                     first_equations + series * strides.at[18],
                     [](real& to, double from) { to = from; });

  bool augmented = kDiffuse > 0, is_diffuse = start.undetermined();
  Observations<Stored, TEAM, TEAMS> observations{y, rows, count, steps * OBSERVED, series, 0};
  Likelihood likelihood;
  i64 diffuse_steps = 0;

  for (i64 t = 0; t < steps + horizon; ++t) {
    if (VARIES && t > 0)
      transition.advance(), design.advance(), noise.advance(), obs_var.advance(), drift.advance(),
          offset.advance();
    const Record<TEAM> record(tape, series, count, MODE == kSmooth ? t : 0, steps);

    Lanes::template repeat<OBSERVED>([&](int k) {
      const real value =
          MODE == kForecast && t >= steps ? real(not_a_number()) : observations.next();
      Innovation v = state.update(design, obs_var(0, k), offset(0, k), k, value);
      if (augmented && (v.present || MODE >= kForecast)) start.observe(design, k, v.inverse);

      if (MODE == kSmooth && !is_padding) {
        if (writes) record.error(k) = v.error, record.inverse(k) = v.inverse;
        Lanes::template parallel_for<kStates>([&](int i) {
          record.design(k, i) = SQUARE_ROOT ? w.direction[i] : design(k, i);
          record.gain(k, i) =
              SQUARE_ROOT ? v.shrink * w.direction[i] : w.covariances[i] * v.inverse;
        });
        Lanes::template parallel_for<kDiffuse>([&](int j) { record.row(k, j) = w.row[j]; });
      }
      if (MODE == kForecast && writes && t >= length && t < length + horizon) {
        if (augmented) start.predict(v.expected, v.variance);
        const i64 at = (series * horizon + t - length) * OBSERVED + k;
        means[at] = offset(0, k) + v.expected, variances[at] = v.variance < 0 ? 0 : v.variance;
      }

      const bool is_known = likelihood.add(v, start, augmented) && !is_diffuse;
      if (MODE == kFilter && writes) {
        const i64 at = (series * steps + t) * OBSERVED + k;
        innovations[at] = is_known ? v.error * sqrt(v.inverse) : real(not_a_number());
        innovation_vars[at] = is_known ? v.variance : real(not_a_number());
      }
    });

    if (MODE == kFilter && width && !is_padding) {
      Stored* mean_out = means + (series * steps + t) * REPORTED;
      Stored* var_out = variances + (series * steps + t) * width;
      if (augmented) start.write(mean_out, var_out, width, cov);
      else write_moments<TEAM>(mean_out, var_out, width, mean, cov);
    }
    if (MODE == kSmooth && !is_padding)
      Lanes::template parallel_for<kStates>([&](int i) {
        Lanes::template repeat<kStates + 1>([&](int j) { record.moment(i, j) = w.moments[i][j]; });
        Lanes::template repeat<kDiffuse>([&](int j) { record.loading(i, j) = w.loadings[i][j]; });
      });

    state.template advance<MODE == kSmooth>(transition, noise, drift);
#if SQUARE_ROOT
    if (MODE == kSmooth)
      Lanes::template parallel_for<kStates>([&](int i) {
        Lanes::template repeat<2 * kStates>(
            [&](int j) { record.rotation(i, j) = w.wide[kStates + i][j]; });
      });
#endif

    if (augmented) {
      start.advance(transition);
      diffuse_steps += is_diffuse && t < length;
      is_diffuse = start.undetermined();
      // Wait kStates steps, by when a badly determined state has reached the observations.
      if (MODE != kSmooth && !SQUARE_ROOT && !is_diffuse && diffuse_steps + kStates <= t + 1)
        augmented = !start.try_collapse(design, obs_var);
    }
    if ((MODE == kFilter || MODE == kSmooth) && last_means && t + 1 == length && !is_padding)
      copy_moments<TEAM>(w.moments, w.loadings, w, last_means + series * kStates,
                         last_covs + series * kStates * kStates,
                         last_loadings + series * kStates * kDiffuse,
                         last_equations + series * kDiffuse * (kDiffuse + 2),
                         [](real from, double& to) { to = from; });
  }

  if (!writes) return;
  double sums[kTotals];
  likelihood.write_totals(sums, earlier ? earlier + series * kTotals : nullptr, is_diffuse,
                          diffuse_steps);
#pragma unroll
  for (int i = 0; i < kTotals; ++i)
    if (i < fields) totals[series * fields + i] = sums[i];
}
