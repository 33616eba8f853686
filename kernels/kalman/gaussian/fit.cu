// Whole fits of a nonlinear model, a trial point to a thread: the twin of `fit_lanes` in
// gpustat/kalman/_kernels/gaussian/cpu.py. BUILD and CONCLUDE come before and after the filter.
#include "common/optimize.cuh"
#include "kalman/gaussian/steps.cuh"

__global__ void __launch_bounds__(optimize::kBlock)
    fit_gaussian(Longs<8> shape, const double* tables, const int* kinds, const double* own_starts,
                 double* optima, double* search_workspace, u32* taken, Longs<7> sizes,
                 const double* y, const double* params, const double* inputs, const double* mean,
                 const double* cov, const double* obs_cov, const double* all_facts,
                 double* workspace) {
  const Series data{sizes, y, params, inputs, mean, cov, obs_cov};
  const auto objective = [&](i64 series, int purpose, double* point, double* report) {
    const double* facts = all_facts + series * FACTS;
    double penalty, totals[kTotals], answer;
    DECLARE_WORK(workspace, global_thread());
    Filter<1> filter{w, data, series};
    filter.load_model();
    BUILD
    for (i64 t = 0, length = facts[END]; t < length; ++t) {
      filter.load_inputs(t);
      filter.predict_observations(t);
      filter.repeat<OBSERVED>([&](int k) { filter.update(t, k); });
      filter.predict_state(t);
      filter.move();
    }
    filter.write_totals(totals);
    CONCLUDE
    return answer;
  };
  optimize::maximize({shape, tables, kinds, own_starts, optima, search_workspace, taken},
                     objective);
}
