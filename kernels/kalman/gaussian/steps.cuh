// The steps of the extended and unscented filters: the twin of
// gpustat/kalman/_kernels/gaussian/steps.py. TRANSITION and OBSERVATION are the model's programs.
// Only the lower triangle of a covariance is kept.
#include "common/types.cuh"

constexpr int kUnroll = GENERAL ? 1 : 64;

// The twins of those in gpustat/kalman/_kernels/totals.py.
enum Status { kOk, kUndetermined, kSingular, kNotFinite };
enum Total { kLoglik, kStatus, kSquares = 3, kLogDeterminant, kInformative, kTotals = 7 };

template <int ROWS, int COLUMNS>
struct Matrix {
  double values[ROWS * COLUMNS];

  __device__ double& operator()(int i, int j) { return values[i * COLUMNS + j]; }
  __device__ double symmetric(int i, int j) { return i < j ? (*this)(j, i) : (*this)(i, j); }
};

// The moments of a function of the state. `cross` has a row for each of its outputs.
template <int SIZE>
struct Image {
  double mean[SIZE], shift[SIZE], scratch[SIZE];
  Matrix<SIZE, SIZE> cov;
  Matrix<SIZE, STATES> cross;
  Matrix<DIRECTIONS, SIZE> slopes, curvatures;
};

// For a small model every index is a constant after unrolling, so this lives in registers.
struct Work {
  double mean[STATES], named[NAMED + 1];
  Matrix<STATES, STATES> cov;
  Matrix<DIRECTIONS, DIRECTIONS> root;
  Matrix<OBSERVED, OBSERVED> obs_cov;
  Image<STATES> moved;
  Image<OBSERVED> seen;
};
static_assert(!GENERAL || sizeof(Work) <= WORKSPACE);

// `sizes` has the steps, the parameters, and the series' strides of the arrays that follow y.
struct Series {
  Longs<7> sizes;
  const double *y, *params, *inputs, *mean, *cov, *obs_cov;
};

struct Innovation {
  double error, variance;
};

// One filter, on a thread or on a warp.
template <int TEAM>
struct Filter {
  Work& w;
  const Series& data;
  i64 series;
  double squares = 0, log_determinant = 0, informative = 0;
  bool singular = false;

  __device__ static void sync() {
    if constexpr (TEAM > 1) __syncwarp();
  }

  template <int COUNT, typename Body>
  __device__ static void repeat(Body body) {
#pragma unroll kUnroll
    for (int i = 0; i < COUNT; ++i) body(i);
  }

  // Divides body(0), ..., body(COUNT - 1) among the lanes. All wait before and after.
  template <int COUNT, typename Body>
  __device__ static void each(Body body) {
    sync();
#pragma unroll kUnroll
    for (int i = threadIdx.x % TEAM; i < COUNT; i += TEAM) body(i);
    sync();
  }

  template <int ROWS, int COLUMNS, typename Body>
  __device__ static void each_entry(Body body) {
    each<ROWS * COLUMNS>([&](int entry) { body(entry / COLUMNS, entry % COLUMNS); });
  }

  template <int SIZE, typename Body>
  __device__ static void each_lower(Body body) {
    each_entry<SIZE, SIZE>([&](int i, int j) {
      if (j <= i) body(i, j);
    });
  }

  // The sum of term(i) for i from `begin` to `end`, which lie within COUNT.
  template <int COUNT, typename Term>
  __device__ static double sum(int begin, int end, Term term) {
    double total = -0.0;
    if constexpr (GENERAL)
      for (int i = begin; i < end; ++i) total += term(i);
    else
      repeat<COUNT>([&](int i) {
        if (begin <= i && i < end) total += term(i);
      });
    return total;
  }

  // The noise's directions are its axes.
  __device__ void load_model() {
    const i64* strides = data.sizes.at + 2;
    each<NAMED>([&](int i) {
      w.named[i] = i < data.sizes.at[1] ? data.params[series * strides[0] + i] : 0;
    });
    each<STATES>([&](int i) { w.mean[i] = data.mean[series * strides[2] + i]; });
    each<STATES * STATES>([&](int i) { w.cov.values[i] = data.cov[series * strides[3] + i]; });
    each<OBSERVED * OBSERVED>(
        [&](int i) { w.obs_cov.values[i] = data.obs_cov[series * strides[4] + i]; });
    each_entry<DIRECTIONS, DIRECTIONS>([&](int i, int j) { w.root(i, j) = i == j; });
  }

  __device__ void load_inputs(i64 t) {
    const i64 params = data.sizes.at[1], first = series * data.sizes.at[3] + t * (NAMED - params);
    each<NAMED>([&](int i) {
      if (i >= params) w.named[i] = data.inputs[first + i - params];
    });
  }

  // Row j of the root becomes column j of Cholesky's factor, or zero if `cov` is singular there.
  __device__ void factor(Matrix<STATES, STATES>& cov) {
    repeat<STATES>([&](int j) {
      const auto remainder = [&](int i) {
        return cov(i, j) - sum<STATES>(0, j, [&](int k) { return w.root(k, i) * w.root(k, j); });
      };
      const double pivot = remainder(j);
      const double scale = pivot <= ZERO_PIVOT * cov(j, j) ? 0 : 1 / sqrt(pivot);
      each<STATES>([&](int i) {
        if (i >= j) w.root(j, i) = remainder(i) * scale;
      });
    });
  }

  // The moments of a program's function, as gaussian/model.py explains.
  template <int COUNT, int SIZE, typename Program>
  __device__ void transform(Image<SIZE>& image, Program program) {
    auto &slopes = image.slopes, &curvatures = image.curvatures;
    factor(w.cov);
    each<COUNT>([&](int j) {
      double centre[SIZE];
      program(w.mean, &w.root(j, 0), w.named, centre, &slopes(j, 0), &curvatures(j, 0));
      if (j == 0) repeat<SIZE>([&](int i) { image.mean[i] = centre[i]; });
    });
    each<SIZE>([&](int i) {
      image.shift[i] = sum<COUNT>(0, COUNT, [&](int j) { return curvatures(j, i); });
      image.mean[i] += image.shift[i];
    });
    each_lower<SIZE>([&](int i, int k) {
      double total = sum<COUNT>(0, COUNT, [&](int j) { return slopes(j, i) * slopes(j, k); });
      if (CURVATURE_WEIGHT != 0.0) {
        const auto term = [&](int j) { return curvatures(j, i) * curvatures(j, k); };
        total += CURVATURE_WEIGHT * sum<COUNT>(0, COUNT, term) +
                 SHIFT_WEIGHT * image.shift[i] * image.shift[k];
      }
      image.cov(i, k) = total;
    });
    each_entry<SIZE, STATES>([&](int i, int k) {
      image.cross(i, k) = sum<STATES>(0, k + 1, [&](int j) { return slopes(j, i) * w.root(j, k); });
    });
  }

  // The scratch then keeps the variances, against which rounding is judged.
  __device__ void predict_observations(double time) {
    transform<STATES>(w.seen, [&](const double* mean, const double* direction, const double* named,
                                  double* centre, double* slope, double* curvature) OBSERVATION);
    each_lower<OBSERVED>([&](int i, int j) { w.seen.cov(i, j) += w.obs_cov(i, j); });
    each<OBSERVED>([&](int i) { w.seen.scratch[i] = w.seen.cov(i, i); });
  }

  __device__ void predict_state(double time) {
    transform<DIRECTIONS>(
        w.moved, [&](const double* mean, const double* direction, const double* named,
                     double* centre, double* slope, double* curvature) TRANSITION);
  }

  // Conditions the state and the later variables on variable k.
  __device__ Innovation update(i64 t, int k) {
    const double value = data.y[(series * data.sizes.at[0] + t) * OBSERVED + k];
    if (value != value) return {value, value};
    auto& seen = w.seen;
    const double error = value - seen.mean[k], variance = seen.cov(k, k);
    const bool usable = variance > ZERO_PIVOT * seen.scratch[k];
    const double inverse = usable ? 1 / variance : 0;
    squares += error * inverse * error, log_determinant += log(variance);
    informative += 1, singular |= !usable;
    each<STATES>([&](int i) { w.mean[i] += error * inverse * seen.cross(k, i); });
    each_lower<STATES>([&](int i, int j) {
      const double explained = seen.cross(k, i) * inverse * seen.cross(k, j);
      const double rest = w.cov(i, j) - explained;
      w.cov(i, j) = i == j && rest <= ZERO_VARIANCE * explained ? 0 : rest;
    });
    each<OBSERVED>([&](int i) {
      if (i > k) seen.mean[i] += seen.cov(i, k) * inverse * error;
    });
    each_entry<OBSERVED, STATES>([&](int i, int j) {
      if (i > k) seen.cross(i, j) -= seen.cov(i, k) * inverse * seen.cross(k, j);
    });
    each_lower<OBSERVED>([&](int i, int j) {
      if (j > k) seen.cov(i, j) -= seen.cov(i, k) * inverse * seen.cov(j, k);
    });
    return {error, variance};
  }

  // The sum of squares becomes NaN if the state is not finite.
  __device__ void require_finite() {
    squares += 0 * sum<STATES>(0, STATES, [&](int i) { return w.mean[i] + w.cov(i, i); });
  }

  __device__ void move() {
    each<STATES>([&](int i) { w.mean[i] = w.moved.mean[i]; });
    each_lower<STATES>([&](int i, int j) { w.cov(i, j) = w.moved.cov(i, j); });
  }

  // Makes the state mean + cross' (next state) + N(0, cov), for Rauch, Tung and Striebel's pass.
  __device__ void condition_on_next() {
    auto& gains = w.moved.cross;
    double* inverses = w.moved.scratch;
    factor(w.moved.cov);
    each<STATES>([&](int i) { inverses[i] = w.root(i, i) != 0 ? 1 / w.root(i, i) : 0; });
    each<STATES>([&](int j) {
      repeat<STATES>([&](int i) {
        gains(i, j) -= sum<STATES>(0, i, [&](int k) { return w.root(k, i) * gains(k, j); });
        gains(i, j) *= inverses[i];
      });
    });
    each_lower<STATES>([&](int i, int j) {
      w.cov(i, j) -= sum<STATES>(0, STATES, [&](int k) { return gains(k, i) * gains(k, j); });
    });
    each<STATES>([&](int j) {
      repeat<STATES>([&](int back) {
        const int i = STATES - 1 - back;
        gains(i, j) -=
            sum<STATES>(i + 1, STATES, [&](int k) { return w.root(i, k) * gains(k, j); });
        gains(i, j) *= inverses[i];
        w.mean[j] -= gains(i, j) * w.moved.mean[i];
      });
    });
  }

  // Averages what `condition_on_next` left over the next state's moments, which are in `moved`.
  __device__ void smooth() {
    auto& gains = w.moved.cross;
    auto& product = w.moved.slopes;
    each<STATES>([&](int j) {
      w.mean[j] += sum<STATES>(0, STATES, [&](int i) { return gains(i, j) * w.moved.mean[i]; });
    });
    each_entry<STATES, STATES>([&](int i, int j) {
      product(i, j) =
          sum<STATES>(0, STATES, [&](int k) { return w.moved.cov.symmetric(i, k) * gains(k, j); });
    });
    each_lower<STATES>([&](int i, int j) {
      w.cov(i, j) += sum<STATES>(0, STATES, [&](int k) { return gains(k, i) * product(k, j); });
    });
  }

  __device__ void write_totals(double* totals) const {
    const int status = !(fabs(squares) < infinity()) ? kNotFinite : singular ? kSingular : kOk;
    const double deviance = squares + log_determinant + informative * LOG_TWO_PI;
    repeat<kTotals>([&](int i) { totals[i] = 0; });
    totals[kLoglik] = status == kOk ? -0.5 * deviance : not_a_number();
    totals[kStatus] = status, totals[kSquares] = squares;
    totals[kLogDeterminant] = log_determinant, totals[kInformative] = informative;
  }
};

// Declares `w`: in registers, or as this filter's part of the workspace.
#if GENERAL
#define DECLARE_WORK(workspace, number) Work& w = reinterpret_cast<Work*>(workspace)[number]
#else
#define DECLARE_WORK(workspace, number) Work w
#endif
