// The extended and unscented filters and smoothers: the twin of
// gpustat/kalman/_kernels/gaussian/cpu.py.
#include "kalman/gaussian/steps.cuh"
#include "kalman/views.cuh"

enum Mode { kLikelihood, kFilter, kForecast, kSmooth };
constexpr int kTeam = GENERAL ? kWarp : 1, kRecord = STATES * (1 + 2 * STATES);
using Team = Filter<kTeam>;

// Variances, or whole matrices if a row of `vars` is wide enough.
template <int SIZE>
__device__ void write_moments(double* means, double* vars, int width, i64 row, const double* mean,
                              Matrix<SIZE, SIZE>& cov) {
  Team::each<SIZE>([&](int i) { means[row * SIZE + i] = mean[i]; });
  const auto variance = [&](int i) { return cov(i, i) < 0 ? 0 : cov(i, i); };
  if (width == SIZE) Team::each<SIZE>([&](int i) { vars[row * width + i] = variance(i); });
  else
    Team::each_entry<SIZE, SIZE>([&](int i, int j) {
      vars[row * width + i * SIZE + j] = i == j ? variance(i) : cov.symmetric(i, j);
    });
}

// Calls copy(entry of the state, entry of the record) for all that the smoother needs of a step.
template <typename Copy>
__device__ void transfer(Work& w, Column record, Copy copy) {
  Team::each<STATES>([&](int i) { copy(w.mean[i], record[i]); });
  Team::each_lower<STATES>([&](int i, int j) { copy(w.cov(i, j), record[(1 + i) * STATES + j]); });
  Team::each<STATES * STATES>(
      [&](int i) { copy(w.moved.cross.values[i], record[(1 + STATES) * STATES + i]); });
}

template <int MODE>
__global__ void __launch_bounds__(64)
    filter_gaussian(i64 count, const i64* lengths, const i64* first_steps, Longs<7> sizes,
                    const double* y, const double* params, const double* inputs, const double* mean,
                    const double* cov, const double* obs_cov, double* totals, double* means,
                    double* vars, double* innovations, double* innovation_vars, double* end,
                    int width, double* tape, double* workspace) {
  const i64 series = global_thread() / kTeam, steps = sizes.at[0];
  if (series >= count) return;
  DECLARE_WORK(workspace, series);
  const Series data{sizes, y, params, inputs, mean, cov, obs_cov};
  const i64 length = lengths[series], first_step = first_steps[series];
  const bool leads = threadIdx.x % kTeam == 0;
  // Either way, the lanes of a warp write next to each other.
  const auto record = [&](i64 t) {
    return GENERAL ? Column{tape + (series * steps + t) * kRecord, 1}
                   : Column{tape + t * kRecord * count + series, count};
  };

  Team filter{w, data, series};
  filter.load_model();
  for (i64 t = 0; t < length; ++t) {
    const i64 row = series * steps + t;
    filter.load_inputs(t);
    filter.predict_observations(first_step + t);
    if constexpr (MODE == kForecast)
      write_moments(means, vars, width, row, w.seen.mean, w.seen.cov);
    Team::repeat<OBSERVED>([&](int k) {
      const Innovation v = filter.update(t, k);
      if (MODE == kFilter && leads) {
        innovations[row * OBSERVED + k] = v.error / sqrt(v.variance);
        innovation_vars[row * OBSERVED + k] = v.variance;
      }
    });
    filter.require_finite();
    if constexpr (MODE == kFilter) write_moments(means, vars, width, row, w.mean, w.cov);
    if (MODE == kSmooth && t + 1 == length) break;
    filter.predict_state(first_step + t);
    if constexpr (MODE == kSmooth) {
      filter.condition_on_next();
      transfer(w, record(t), [](double& entry, double& stored) { stored = entry; });
    }
    filter.move();
  }
  if (leads) filter.write_totals(totals + series * kTotals);
  if (MODE != kSmooth && end) {
    double* last = end + series * (1 + STATES) * STATES;
    Team::each<STATES>([&](int i) { last[i] = w.mean[i]; });
    Team::each_entry<STATES, STATES>(
        [&](int i, int j) { last[(1 + i) * STATES + j] = w.cov.symmetric(i, j); });
  }

  if constexpr (MODE == kSmooth)
    for (i64 t = length - 1; t >= 0; --t) {
      write_moments(means, vars, width, series * steps + t, w.mean, w.cov);
      if (t == 0) break;
      Team::each<STATES>([&](int i) { w.moved.mean[i] = w.mean[i]; });
      Team::each_lower<STATES>([&](int i, int j) { w.moved.cov(i, j) = w.cov(i, j); });
      transfer(w, record(t - 1), [](double& entry, double& stored) { entry = stored; });
      filter.smooth();
    }
}
