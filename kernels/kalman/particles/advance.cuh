// A warp moves a tile of particles: the twin of gpustat/kalman/_kernels/particles/cpu/advance.py.
// A lane touches only the particles that are its number modulo 32, until the tile is summed up.
#include "kalman/particles/cloud.cuh"

__device__ inline double word_uniform(u32 word) { return (word + 0.5) * 0x1p-32; }

// Systematic resampling: the first particle whose cumulative weight passes the child's position.
__device__ inline int ancestor_of(const Cloud& c, int child, double shift) {
  const double position = (child + shift) / c.particles, *cumulative = c.cumulative();
  int low = 0;
  for (int size = c.particles; size > 1; size -= size / 2)
    if (cumulative[low + size / 2 - 1] <= position) low += size / 2;
  return low;
}

__device__ inline void step_forward(const Cloud& c, const Clock& clock, int first, int stop) {
  const int t = clock.t, lane = threadIdx.x % kWarp;
  const i64 time = clock.first + t;
  double *now = c.generation(clock.slot), *before = c.generation(t % c.slots);
  const double shift = c.totals[kShift], log_ahead = c.totals[kLogAhead];
  const double inherited = shift < 0 ? -c.totals[kLogTotal] : -log(double(c.particles));
  const bool is_observed = c.is_observed(t);
  for (int group = first; group + lane < stop; group += kGroup) {
    Words words[kShocks];
#pragma unroll
    for (int k = 0; k < kShocks; ++k)
      if (k < (time ? kNoises : kStates)) words[k] = c.stream(k).philox(group / 4 + lane, u32(time));
    double noise[kShocks] = {}, spare[kShocks] = {};
#pragma unroll(kStates <= 4 ? 4 : 1)
    for (int j = 0; j < 4; ++j) {
      const int i = group + j * kWarp + lane;
      if (i >= stop) break;
#pragma unroll
      for (int k = 0; k < kShocks; ++k) {
        if (k >= (time ? kNoises : kStates)) continue;
        noise[k] = spare[k];
        if (j % 2) continue;
        const u32* word = words[k].word;
        const double radius = sqrt(-2 * log(word_uniform(j ? word[2] : word[0])));
        double sine, cosine;
        sincospi(2 * word_uniform(j ? word[3] : word[1]) - 1, &sine, &cosine);
        noise[k] = radius * cosine, spare[k] = radius * sine;
      }
      double x[kStates], log_weight = inherited, density = 0;
      if (time == 0) {
        start(noise, noise, c.known(clock.first, t), x);
      } else {
        const int parent = shift < 0 ? i : ancestor_of(c, i, shift);
        if (c.smooths) c.ancestors[i64(clock.slot) * c.padded + i] = parent;
        if (shift < 0) {
          log_weight += c.row(before, kStates)[i];
        } else if (log_ahead > -infinity()) {  // Undo the favour that the look ahead did the parent.
          const double look = c.row(c.weights, 2 + t % 2)[parent] - log_ahead;
          log_weight -= log(look > -infinity() ? 0.5 + 0.5 * exp(look) : 0.5);
        }
        c.load(before, parent, x);
        move(x, noise, c.known(clock.first, t - 1), x);
      }
      if (is_observed) observe(x, x, c.known(clock.first, t), &density);
      c.store(now, i, x);
      c.row(now, kStates)[i] = log_weight + density;
    }
  }
}

// A path takes its particle's parent, and then two Metropolis steps that propose any particle.
__device__ inline void step_back(const Cloud& c, const Clock& clock, int i) {
  double *now = c.generation(clock.slot), x[kStates];
  int path = i;
  if (clock.step > clock.length) {
    double child[kStates], current = 0;
    c.load(c.generation(clock.slot + 1), c.ancestors[i], child);
    int proposed = c.ancestors[i64(clock.slot + 1) * c.padded + c.ancestors[i]];
    for (int attempt = 0; attempt < 3; ++attempt) {
      const Words words = c.stream(kBackwardStream).philox(2u * i + attempt, u32(clock.first + clock.t));
      if (attempt) proposed = __umulhi(words.word[0], c.particles);
      double target;
      c.load(now, proposed, x);
      link_density(x, child, c.known(clock.first, clock.t), &target);
      target += c.row(now, kStates)[proposed];
      if (!attempt || word_uniform(words.word[1]) < exp(target - current))
        path = proposed, current = target;
    }
  }
  c.ancestors[i] = path;
  c.load(now, path, x);
  c.store(c.generation(0), i, x);
}

// The next observation's log-density after a move without noise.
__device__ inline double look_ahead(const Cloud& c, const Clock& clock, int i) {
  if (!c.is_observed(clock.t + 1)) return 0;
  double x[kStates], density;
  const double noise[kShocks] = {};
  c.load(c.generation(clock.slot), i, x);
  move(x, noise, c.known(clock.first, clock.t), x);
  observe(x, x, c.known(clock.first, clock.t + 1), &density);
  return density;
}

// Weights relative to the tile's largest, with 0 for NaN. `logs` may be `weights`.
__device__ inline double exponentiate(const Cloud& c, const double* logs, double* weights, int field,
                                      int tile, int own, int stop) {
  double peak = -infinity(), total = 0, squares = 0;
  for (int i = own; i < stop; i += kWarp) peak = logs[i] > peak ? logs[i] : peak;
  peak = team_max<kWarp>(peak);
  for (int i = own; i < stop; i += kWarp) {
    const double relative = logs[i] - peak, weight = relative > kMinLogWeight ? exp(relative) : 0;
    weights[i] = weight, total += weight, squares += weight * weight;
  }
  total = team_sum<kWarp>(total), squares = team_sum<kWarp>(squares);
  if (own % kWarp == 0) {
    c.sum(field + kPeak, tile) = peak;
    c.sum(field + kTotal, tile) = total, c.sum(field + kSquares, tile) = squares;
  }
  return total;
}

__device__ inline void advance(const Cloud& c, const Clock& clock, int tile) {
  const int first = tile * c.tile, stop = min(first + c.tile, c.particles);
  const int own = first + threadIdx.x % kWarp;
  double *now = c.generation(clock.slot), *logs = c.row(now, kStates);
  if (!clock.is_forward) {
    for (int i = own; i < stop; i += kWarp) step_back(c, clock, i);
  } else if (clock.step < 0) {
    for (int k = 0; k <= kStates; ++k)
      for (int i = own; i < stop; i += kWarp) c.row(now, k)[i] = c.saved[i64(k) * c.particles + i];
  } else {
    step_forward(c, clock, first, stop);
  }
  if (clock.looks_ahead) {
    double *looks = c.row(c.weights, 2 + (clock.t + 1) % 2), *ahead = c.row(c.weights, 1);
    for (int i = own; i < stop; i += kWarp) ahead[i] = logs[i] + (looks[i] = look_ahead(c, clock, i));
    exponentiate(c, ahead, ahead, kAhead, tile, own, stop);
  }
  const double total =
      clock.is_forward ? exponentiate(c, logs, c.weights, 0, tile, own, stop) : c.sum(kTotal, tile);
  for (int k = 0; k < (c.rows ? kStates : 0); ++k) {
    const double* x = c.row(clock.is_forward ? now : c.generation(0), k);
    double mean = 0, squares = 0;
    for (int i = own; i < stop; i += kWarp) mean += c.weights[i] > 0 ? c.weights[i] * x[i] : 0;
    mean = team_sum<kWarp>(mean) / (total > 0 ? total : 1);
    for (int i = own; i < stop; i += kWarp)
      squares += c.weights[i] > 0 ? c.weights[i] * (x[i] - mean) * (x[i] - mean) : 0;
    squares = team_sum<kWarp>(squares);
    if (own == first) c.sum(kMoments + 2 * k, tile) = mean, c.sum(kMoments + 2 * k + 1, tile) = squares;
  }
  if (c.end && clock.step == clock.length - 1)
    for (int k = 0; k <= kStates; ++k)
      for (int i = own; i < stop; i += kWarp) c.end[i64(k) * c.particles + i] = c.row(now, k)[i];
}
