// An ETS model's states, likelihood and forecasts, a series to a thread: the twin of
// ets/cpu/track.py, which explains the variances.
#include "kalman/ets/tables.cuh"

using namespace ets;

struct Season {
  double state, ss, ls, bs;
};

// `totals` and `states` may be null.
__global__ void track_series(const double* y, i64 count, int steps, const i64* ends,
                             const double* models, int period, double* workspace, double* totals,
                             double* states, int horizon, double* means, double* variances) {
  const i64 series = global_thread();
  if (series >= count) return;
  const int width = kSeasons + period - kSigma2;
  const double* model = models + series * width;
  Season* seasons = reinterpret_cast<Season*>(workspace) + series * period;
  y += series * steps, means += series * horizon, variances += series * horizon;
  if (states) states += series * steps * 4;

  int first = 0, last = steps - 1, phase = 0, n = 0;
  while (last >= 0 && isnan(y[last])) --last;
  while (first < last && isnan(y[first])) ++first;
  for (i64 i = 0; states && i < 4LL * steps; ++i) states[i] = not_a_number();
  for (int j = 0; j < period; ++j) seasons[j] = {model[kSeasons + j], 0, 0, 0};
  Smoother at(model, model + width);
  double squares = 0, log_scales = 0;
  for (int t = first; t <= last; ++t) {
    double& season = seasons[phase].state;
    const double mean = at.predict(season);
    if (!isnan(y[t])) {
      if (totals) log_scales += log(fabs(at.scale(mean, season)));
      const double error = at.update(y[t], mean, season);
      squares += error * error, ++n;
    }
    if (states) {
      double* row = states + 4LL * t;
      row[0] = at.level, row[1] = at.slope, row[2] = season, row[3] = mean;
    }
    if (++phase == period) phase = 0;
  }
  if (totals) {
    totals[3 * series] = -n / 2.0 * (log(kTwoPi * squares / n) + 1) - log_scales;
    totals[3 * series + 1] = squares / n, totals[3 * series + 2] = n;
  }

  const double phi = at.phi, sigma2 = model[width + kSigma2];
  double power = 1, powers = 0, ll = 0, lb = 0, bb = 0;
  for (int j = 0; j < period; ++j) power *= phi, powers += power;
  for (int step = min(last + 1 - int(ends[series]), 0); step < horizon; ++step) {
    Season& season = seasons[phase];
    const double mean = at.predict(season.state), ls = season.ls + powers * season.bs;
    ll += phi * (2 * lb + phi * bb), lb = phi * (lb + phi * bb), bb *= phi * phi;
    const double by_level = at.is_product ? season.state : 1;
    const double by_season = at.is_product ? at.level : 1;
    const double spread =
        by_level * (by_level * ll + 2 * by_season * ls) + by_season * by_season * season.ss;
    const double scale = at.scale(mean, season.state);
    const double noise = sigma2 * (scale * scale + spread * (at.error_kind == kMultiplicative));
    if (step >= 0) means[step] = mean, variances[step] = spread + noise;
    const double alpha = at.alpha / by_level, beta = at.beta / by_level;
    const double gamma = at.gamma / by_season;
    ll += alpha * alpha * noise, lb += alpha * beta * noise, bb += beta * beta * noise;
    season.ss += gamma * gamma * noise, season.ls = ls + alpha * gamma * noise;
    season.bs = power * season.bs + beta * gamma * noise;
    if (++phase == period) phase = 0;
  }
}
