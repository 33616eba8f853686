// Whole fits of a traced model, a trial point to a thread: the twin of
// gpustat/kalman/_kernels/traced/cpu.py. BUILD and CONCLUDE are the model's two programs.
#include "common/optimize.cuh"
#include "kalman/likelihood.cuh"

using Thread = Team<1>;

template <int ROWS, int COLUMNS>
struct Entries {
  double values[ROWS * COLUMNS];

  __device__ double& operator[](int i) { return values[i]; }
  __device__ double operator()(int i, int j) const { return values[i * COLUMNS + j]; }
};

using Square = Entries<kStates, kStates>;
using Vector = Entries<1, kStates>;

struct System {
  Square transition, noise;
  Entries<OBSERVED, kStates> design;
  Entries<1, OBSERVED> obs_var, offset;
  Vector drift;
};

template <int ROWS, typename Left, typename Right>
__device__ Entries<ROWS, kStates> multiply(Left left, Right right) {
  Entries<ROWS, kStates> product;
  Thread::repeat<ROWS * kStates>([&](int entry) {
    const int i = entry / kStates, j = entry % kStates;
    product[entry] = Thread::sum<kStates>([&](int k) { return left(i, k) * right(k, j); });
  });
  return product;
}

// The covariance comes as the noise, and `power` as the transition. Where the moments do not
// settle, the mean is NaN.
__device__ inline void start_stationary(Vector& mean, Square& cov, Square power, Vector drift) {
  const auto transposed = [&](int i, int j) { return power(j, i); };
  bool is_settled = false;
  for (int round = 0; round < MAX_DOUBLINGS && !is_settled; ++round) {
    Square term = multiply<kStates>(multiply<kStates>(power, cov), transposed);
    Vector shift = multiply<1>(drift, transposed);
    power = multiply<kStates>(power, power), is_settled = true;
    Thread::repeat<kStates>([&](int i) { drift[i] += shift[i]; });
    Thread::repeat<kStates * kStates>(
        [&](int i) { cov[i] += term[i], is_settled &= fabs(power[i]) < SETTLED; });
  }
  Thread::repeat<kStates>([&](int i) { mean[i] += is_settled ? drift[i] : not_a_number(); });
}

// Filters from the state in `w`. `entries` holds the design's last entries at each step.
// The steady state is not used, since threads reach it at different steps and their warp then runs
// both kinds of step.
__device__ inline void filter(System& s, Workspace& w, const double* __restrict__ y,
                              const double* __restrict__ entries, int steps, double* totals) {
  Steps<1> state{w};
  DiffuseStart<1> start{w};
  Likelihood likelihood;
  int t = 0, diffuse_steps = 0;
  double value = *y;  // It is loaded a step ahead, which hides the memory's latency.

  const auto step = [&](bool augmented) {
    const double next = y[t + 1 < steps ? OBSERVED : 0];
    Thread::repeat<DESIGN_ENTRIES>(
        [&](int j) { s.design[OBSERVED * kStates - DESIGN_ENTRIES + j] = entries[j]; });
    Thread::repeat<OBSERVED>([&](int k) {
      Innovation v = state.update(s.design, s.obs_var(0, k), s.offset(0, k), k, k ? y[k] : value);
      if (augmented && v.present) start.observe(s.design, k, v.inverse);
      likelihood.add(v, start, augmented);
    });
    state.advance<false>(s.transition, s.noise, s.drift);
    ++t, y += OBSERVED, entries += DESIGN_ENTRIES, value = next;
  };

  bool is_diffuse = kDiffuse > 0;
  for (bool augmented = is_diffuse; augmented && t < steps;) {
    step(true), start.advance(s.transition);
    diffuse_steps += is_diffuse, is_diffuse = start.undetermined();
    if (!is_diffuse && diffuse_steps + kStates <= t)
      augmented = !start.try_collapse(s.design, s.obs_var);
  }
  while (t < steps) step(false);
  likelihood.write_totals(totals, nullptr, is_diffuse, diffuse_steps);
}

__global__ void __launch_bounds__(optimize::kBlock, kStates <= 2 ? 8 : 4)
    fit_traced(Longs<8> shape, const double* tables, const int* kinds, const double* own_starts,
               double* optima, double* workspace, u32* taken, const double* __restrict__ y,
               i64 steps, const double* __restrict__ entries, i64 entries_stride,
               double* all_facts) {
  const auto objective = [&](i64 series, int purpose, double* point, double* report) {
    double* facts = all_facts + series * FACTS;
    double params[PARAMETERS], loadings[kStates * kColumns], equations[kColumns * (kColumns + 2)];
    System s;
    Vector mean;
    Square cov;
#if STATIONARY
    Square settling;
    Vector settling_drift;
#endif
    BUILD
#if STATIONARY
    start_stationary(mean, cov, settling, settling_drift);
#endif

    Workspace w = {};
    copy_moments<1>(w.moments, w.loadings, w, mean.values, cov.values, loadings, equations,
                    [](double& to, double from) { to = from; });
    double totals[kTotals], answer, new_facts[FACTS];
    filter(s, w, y + series * steps * OBSERVED, entries + series * entries_stride, facts[END],
           totals);
    CONCLUDE
    if (purpose <= optimize::kStart)  // Several starts of a series may be reading its facts.
      Thread::repeat<FACTS>([&](int j) {
        if (new_facts[j] != facts[j]) facts[j] = new_facts[j];
      });
    return answer;
  };
  optimize::maximize({shape, tables, kinds, own_starts, optima, workspace, taken}, objective);
}
