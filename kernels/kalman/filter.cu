// The Kalman filter: a team of TEAM lanes runs one series from start to end, taking the
// observations of a row one at a time. Outputs have the series as their last axis.
#include "kalman/diffuse.cuh"

enum Status { kOk, kUndetermined, kSingular, kNotFinite };

// A series' observations in order. Teams of one would each touch a different cache line, so
// their warp loads tiles of neighbouring values together.
template <int TEAM, int TEAMS>
struct Observations {
  static constexpr int kTile = 16;
  const double* __restrict__ y;
  i64 count, length, series, position;

  __device__ double next() {
    if constexpr (TEAM > 1) {
      return y[series * length + position++];
    } else {
      __shared__ double tile[TEAMS][kTile + 1];
      if (position % kTile == 0) {
        const int lane = threadIdx.x % kWarp, column = lane % kTile;
        __syncwarp();
#pragma unroll 8
        for (int pass = 0; pass < kTile; ++pass) {
          const int row = threadIdx.x - lane + pass * (kWarp / kTile) + lane / kTile;
          const i64 owner = min(i64(blockIdx.x) * TEAMS + row, count - 1);
          tile[row][column] = y[owner * length + min(position + column, length - 1)];
        }
        __syncwarp();
      }
      return tile[threadIdx.x][position++ % kTile];
    }
  }
};

// A product as a mantissa and an exponent: one logarithm then serves a whole series.
struct Product {
  double mantissa = 1;
  i64 exponent = 0;

  __device__ void multiply(double factor) {
    const i64 bits = __double_as_longlong(mantissa * factor);
    exponent += (bits >> 52) - 1023;
    mantissa = __longlong_as_double((bits & ((1LL << 52) - 1)) | 1023LL << 52);
  }

  __device__ double logarithm() const { return log(mantissa) + 0.6931471805599453 * exponent; }
};

// `width` is REPORTED for variances, or its square for matrices. cov(i, j) is called with i >= j.
template <int TEAM, typename Mean, typename Cov>
__device__ void write_moments(double* means, double* spreads, int width, i64 count, Mean mean, Cov cov) {
  Team<TEAM>::template share<REPORTED>([&](int i) {
    means[i * count] = mean(i);
    if (width == REPORTED) {
      const double variance = cov(i, i);
      spreads[i * count] = variance < 0 ? 0 : variance;
      return;
    }
    Team<TEAM>::template repeat<REPORTED>([&](int j) {
      if (j <= i) spreads[(i * REPORTED + j) * count] = spreads[(j * REPORTED + i) * count] = cov(i, j);
    });
  });
}

// `strides` holds the series and time strides of the eight arrays before it.
template <int TEAM, int TEAMS, bool ON_CHIP, bool KEEP>
__global__ void __launch_bounds__(TEAM * TEAMS) filter_series(
    const double* transitions, const double* designs, const double* noises, const double* obs_vars,
    const double* drifts, const double* offsets, const double* initial_means,
    const double* initial_covs, const i64* strides, const double* __restrict__ y, i64 count,
    i64 steps, int width, double* overflow, double* logliks, int* statuses, int* diffuse_lengths,
    double* means, double* spreads, double* innovations, double* innovation_vars,
    double* next_means, double* next_covs) {
  using Lanes = Team<TEAM>;
  // Spare threads of a warp repeat the last series, because they help to load its tiles.
  const bool spare = global_thread() / TEAM >= count;
  if (spare && TEAM > 1) return;
  const i64 series = spare ? count - 1 : global_thread() / TEAM;
  const bool writes = !spare && Lanes::lane() == 0;

  Workspace own;
  Workspace* place = &own;
  if constexpr (TEAM > 1 && ON_CHIP) {
    __shared__ Workspace shared[TEAMS];
    place = shared + threadIdx.x / TEAM;
  } else if constexpr (TEAM > 1) {
    place = reinterpret_cast<Workspace*>(overflow) + series;
  }
  Workspace& w = *place;
  const auto mean = [&](int i) { return w.moments[i][kMean]; };
  const auto cov = [&](int i, int j) { return w.moments[i][j]; };

  Matrix<TEAM, kStates, kStates> transition(transitions, strides, series);
  Matrix<TEAM, OBSERVED, kStates> design(designs, strides + 2, series);
  Matrix<TEAM, kStates, kStates> noise(noises, strides + 4, series);
  Matrix<TEAM, 1, OBSERVED> obs_var(obs_vars, strides + 6, series);
  Matrix<TEAM, 1, kStates> drift(drifts, strides + 8, series);
  Matrix<TEAM, 1, OBSERVED> offset(offsets, strides + 10, series);
  Lanes::template share<kStates>([&](int i) {
    w.peak[i] = 0;
    w.moments[i][kMean] = initial_means[series * strides[12] + i];
    Lanes::template repeat<kStates>(
        [&](int j) { w.moments[i][j] = initial_covs[series * strides[14] + i * kStates + j]; });
  });

  DiffuseStart<TEAM> start{w};
  bool carrying = kUnknowns > 0, unknown = carrying, singular = false;
  if (carrying) start.begin();
  Observations<TEAM, TEAMS> observations{y, count, steps * OBSERVED, series, 0};
  Product determinant;
  double squares = 0;
  i64 diffuse_steps = 0;

  for (i64 t = 0; t < steps; ++t) {
    if (VARIES && t > 0)
      transition.advance(), design.advance(), noise.advance(), obs_var.advance(), drift.advance(),
          offset.advance();

    Lanes::template repeat<OBSERVED>([&](int k) {
      const double value = observations.next();
      const bool present = value == value;
      double error = present ? value - offset(0, k) - dot(DESIGN, design, k, mean) : 0.0;
      Lanes::template share<kStates>([&](int i) {
        w.covariances[i] = dot(DESIGN, design, k, [&](int j) { return cov(max(i, j), min(i, j)); });
        if (k == 0) w.peak[i] = fmax(w.peak[i], cov(i, i));
      });
      double variance = obs_var(0, k) + dot(DESIGN, design, k, [&](int j) { return w.covariances[j]; });
      double floor = 0;
#pragma unroll
      for (int j = 0; j < kStates; ++j)
        if (DESIGN[j] != '0') floor += design(k, j) * design(k, j) * PRECISION_FLOOR * w.peak[j];
      double inverse = present && variance > floor ? 1 / variance : 0.0;
      // Only the lower triangle is read, so rounding cannot build up an asymmetry.
      Lanes::template share<kStates>([&](int j) {
        const double gain = w.covariances[j] * inverse;
        w.moments[j][kMean] = fma(gain, error, mean(j));
#pragma unroll
        for (int i = 0; i < kStates; ++i)
          if (i >= j) w.moments[i][j] = w.moments[j][i] = fma(-gain, w.covariances[i], cov(i, j));
      });

      bool counted = present;
      if (carrying && present) {
        if (variance <= floor) variance = 0;
        counted = start.absorb(design, k, inverse, error, variance);
        inverse = 1 / variance;
      }
      if (counted) squares += fma(error * error, inverse, 1.8378770664093453);  // log(2 pi)
      singular |= counted && variance <= floor;
      determinant.multiply(present ? variance : 1.0);
      if (KEEP && writes) {
        const i64 at = (t * OBSERVED + k) * count + series;
        innovations[at] = counted && !unknown ? error : not_a_number();
        innovation_vars[at] = counted && !unknown ? variance : not_a_number();
      }
    });

    if (KEEP && !spare) {
      double* mean_out = means + t * REPORTED * count + series;
      double* spread_out = spreads + t * width * count + series;
      if (carrying) {
        start.marginalise();
        write_moments<TEAM>(mean_out, spread_out, width, count, [&](int i) { return w.full_mean[i]; },
                            [&](int i, int j) { return start.full_cov(i, j); });
      } else {
        write_moments<TEAM>(mean_out, spread_out, width, count, mean, cov);
      }
    }

    Lanes::template share<kStates + 1>(
        [&](int j) { transform(transition, [&](int i) -> double& { return w.moments[i][j]; }); });
    Lanes::template share<kStates>([&](int i) {
      transform(transition, [&](int j) -> double& { return w.moments[i][j]; });
      w.moments[i][kMean] += drift(0, i);
      if constexpr (DIAGONAL_NOISE) w.moments[i][i] += noise(i, i);
      else Lanes::template repeat<kStates>([&](int j) { w.moments[i][j] += noise(j, i); });
    });

    if (carrying) {
      Lanes::template share<kUnknowns>(
          [&](int j) { transform(transition, [&](int i) -> double& { return w.loadings[i][j]; }); });
      if (unknown) diffuse_steps = t + 1;
      unknown = start.undetermined();
      // Within kStates steps, a badly determined state reaches the observations.
      if (diffuse_steps + kStates <= t + 1 || t == steps - 1) {
        start.marginalise();
        if (t == steps - 1 || start.is_harmless(design, obs_var)) start.collapse(), carrying = false;
      }
    }
  }

  if (writes) {
    const double loglik = -0.5 * (squares + determinant.logarithm());
    const Status status =
        singular ? kSingular : !(fabs(loglik) < infinity()) ? kNotFinite : unknown ? kUndetermined : kOk;
    logliks[series] = status == kOk ? loglik : not_a_number();
    statuses[series] = status;
    diffuse_lengths[series] = int(diffuse_steps);
  }
  if (KEEP && !spare)
    write_moments<TEAM>(next_means + series, next_covs + series, REPORTED * REPORTED, count, mean, cov);
}
