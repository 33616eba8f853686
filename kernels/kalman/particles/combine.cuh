// The phases that follow a step's tiles: the twin of gpustat/kalman/_kernels/particles/cpu/combine.py.
#include "kalman/particles/cloud.cuh"

// The sum over the lanes of a warp up to and including this one.
template <typename T>
__device__ T running_sum(T value) {
#pragma unroll
  for (int by = 1; by < kWarp; by *= 2) {
    const T earlier = __shfl_up_sync(kWholeWarp, value, by);
    if (int(threadIdx.x % kWarp) >= by) value += earlier;
  }
  return value;
}

// The first `size` threads of a block: one warp, which needs no barrier, or all of them.
struct Team {
  int size;

  // Each warp's value, in the lane with the warp's number.
  __device__ double exchange(double value, double rest) const {
    __shared__ double of_warp[kWarp];
    const int lane = threadIdx.x % kWarp;
    __syncthreads();
    if (lane == kWarp - 1) of_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    return lane < size / kWarp ? of_warp[lane] : rest;
  }
  __device__ double sum(double value) const {
    return size > kWarp ? block_sum(value) : team_sum<kWarp>(value);
  }
  __device__ double largest(double value) const {
    value = team_max<kWarp>(value);
    return size > kWarp ? team_max<kWarp>(exchange(value, -infinity())) : value;
  }
  __device__ double sum_before(double value) const {
    const double running = running_sum(value);
    if (size == kWarp) return running - value;
    const double of_warp = exchange(running, 0);
    return running - value + team_sum<kWarp>(threadIdx.x % kWarp < threadIdx.x / kWarp ? of_warp : 0);
  }
};

// Sets the tiles' scales. Returns the log of the weights' sum, and their effective size.
__device__ inline double2 normalise(const Cloud& c, const Team& team, int field) {
  double peak = -infinity(), total = 0, squares = 0;
  for (int k = threadIdx.x; k < c.tiles; k += team.size) peak = max(peak, c.sum(field + kPeak, k));
  peak = team.largest(peak);
  for (int k = threadIdx.x; k < c.tiles; k += team.size) {
    const double scale = c.sum(field + kScale, k) = exp(c.sum(field + kPeak, k) - peak);
    total += scale * c.sum(field + kTotal, k);
    squares += scale * scale * c.sum(field + kSquares, k);
  }
  total = team.sum(total), squares = team.sum(squares);
  for (int k = threadIdx.x; k < c.tiles; k += team.size) c.sum(field + kScale, k) /= total;
  return {total > 0 ? peak + log(total) : -infinity(), total * total / squares};
}

__device__ inline void join_moments(const Cloud& c, const Team& team, double* out) {
  for (int state = 0; state < kStates; ++state) {
    const int field = kMoments + 2 * state;
    double mean = 0, var = 0;
    for (int k = threadIdx.x; k < c.tiles; k += team.size)
      mean += c.sum(kScale, k) * c.sum(kTotal, k) * c.sum(field, k);
    mean = team.sum(mean);
    for (int k = threadIdx.x; k < c.tiles; k += team.size) {
      const double gap = c.sum(field, k) - mean;
      var += c.sum(kScale, k) * (c.sum(field + 1, k) + c.sum(kTotal, k) * gap * gap);
    }
    var = team.sum(var);
    if (threadIdx.x == 0) out[1 + state] = mean, out[1 + kStates + state] = var;
  }
}

// A share of the whole weight. The auxiliary filter mixes in the look ahead by half.
__device__ inline double mixed(const Cloud& c, bool is_mixed, int tile, const double& plain,
                               const double& ahead) {
  const double share = c.sum(kScale, tile) * plain;
  return is_mixed ? (share + c.sum(kAhead + kScale, tile) * ahead) / 2 : share;
}

__device__ inline void combine(const Cloud& c, const Clock& clock, const Team& team) {
  const double2 plain = normalise(c, team, 0);
  const bool has_failed = plain.x == -infinity();
  const int row = has_failed || clock.step < 0 || !c.rows ? -1 : clock.t + c.steps * !clock.is_forward;
  if (row >= 0) join_moments(c, team, c.out_row(row));
  double size = plain.y, log_ahead = -infinity(), shift = -1;
  if (clock.looks_ahead && !has_failed) {
    const double2 ahead = normalise(c, team, kAhead);
    log_ahead = ahead.x - plain.x, size = ahead.y < size ? ahead.y : size;
  }
  if (clock.step + 1 < clock.length && size < c.options[0] * c.particles) {
    const Words words = c.stream(kShiftStream).philox(0, u32(clock.first + clock.t + 1));
    shift = open_uniform(words.word[0], words.word[1]);
    // Each thread sums a run of tiles, whose scales the others have just written.
    if (team.size > kWarp) __syncthreads(); else __syncwarp();
    const int run = (c.tiles + team.size - 1) / team.size, first = threadIdx.x * run;
    const int stop = min(first + run, c.tiles);
    const auto weight = [&](int k) {
      return mixed(c, log_ahead > -infinity(), k, c.sum(kTotal, k), c.sum(kAhead + kTotal, k));
    };
    double start = 0;
    for (int k = first; k < stop; ++k) start += weight(k);
    start = team.sum_before(start);
    for (int k = first; k < stop; ++k) c.sum(kStart, k) = start, start += weight(k);
  }
  if (threadIdx.x) return;
  double* totals = c.totals;
  totals[kLogTotal] = plain.x, totals[kLogAhead] = log_ahead, totals[kShift] = shift, totals[kRow] = row;
  totals[kStep] = has_failed ? kFailed : clock.step + 1;
  if (has_failed || (clock.step >= 0 && clock.is_forward && c.is_observed(clock.t)))
    totals[kLoglik] += plain.x, totals[kMinEss] = min(totals[kMinEss], plain.y);
  if (row >= 0) c.out_row(row)[0] = plain.y;
}

__device__ inline void accumulate(const Cloud& c, int tile) {
  const int first = tile * c.tile, stop = min(first + c.tile, c.particles);
  const bool is_mixed = c.totals[kLogAhead] > -infinity();
  double start = c.sum(kStart, tile);
  for (int base = first; base < stop; base += kWarp) {
    const int i = base + threadIdx.x % kWarp;
    const double weight = i < stop ? mixed(c, is_mixed, tile, c.weights[i], c.row(c.weights, 1)[i]) : 0;
    const double reach = start + running_sum(weight);
    if (i < stop) c.cumulative()[i] = reach;
    start = __shfl_sync(kWholeWarp, reach, kWarp - 1);
  }
}

// By a whole block. The bins hold whole numbers, so the order of the additions does not matter.
__device__ inline double quantile(const Cloud& c, const double* x, double mean, double var, double level) {
  constexpr int kDigit = 8, kBins = 1 << kDigit;
  constexpr double kLast = (1 << kKeyBits) - 1, kUnit = 0x1p62;
  __shared__ u64 bins[kBins];
  const double odds = sqrt(level / (1 - level)), low = mean - sqrt(var) / odds;
  const double resolution = kLast / (sqrt(var) * (odds + 1 / odds));
  u64 wanted = u64(level * kUnit) + 1;
  int prefix = 0;
  double least = infinity();
  for (int shift = kKeyBits;; shift -= kDigit) {
    __syncthreads();
    for (int k = threadIdx.x; k < kBins; k += blockDim.x) bins[k] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < c.particles; i += blockDim.x) {
      const double position = (x[i] - low) * resolution;
      const int key = position > 0 ? int(min(position, kLast)) : 0;
      if (key >> shift != prefix || !(c.weights[i] > 0)) continue;
      if (shift == 0) least = min(least, x[i]);
      else atomicAdd(bins + (key >> (shift - kDigit)) % kBins, u64(c.weights[i] * c.sum(kScale, i / c.tile) * kUnit));
    }
    if (shift == 0) return -Team{int(blockDim.x)}.largest(-least);
    __syncthreads();
    int digit = 0;
    u64 below = 0, passed = 0;
    for (int k = 0; k < kBins && passed < wanted; passed += bins[k++])
      if (bins[k]) digit = k, below = passed;
    prefix = prefix << kDigit | digit, wanted -= below;
  }
}
