// The particle filter: the twin of gpustat/kalman/_kernels/particles/cpu/steps.py.
// A series has `parts` blocks. With one, the phase kWhole takes it through all its steps.
#include "kalman/particles/advance.cuh"
#include "kalman/particles/combine.cuh"

// The order of `sizes`. It starts with the Settings.
enum Size {
  kParticles, kIsAuxiliary, kSmooths, kKey, kFirstSeries, kPadded, kSlots, kTile, kTiles,
  kYRows, kSteps, kObserved, kInputRows, kConstantRows, kLevels, kOutRows, kEndRows
};

__global__ void __launch_bounds__(256)
filter_particles(int phase, int parts, Longs<17> sizes, const double* y, const double* inputs,
                 const double* constants, const double* options, const double* saved, double* totals,
                 double* out, double* end, double* generations, double* weights, int* ancestors,
                 double* sums) {
  const i64 series = blockIdx.x / parts, *size = sizes.at;
  const int part = blockIdx.x % parts, warps = blockDim.x / kWarp;
  Cloud c;
  c.particles = size[kParticles], c.padded = size[kPadded], c.slots = size[kSlots];
  c.tile = size[kTile], c.tiles = size[kTiles], c.steps = size[kSteps], c.observed = size[kObserved];
  c.levels = size[kLevels], c.rows = size[kOutRows];
  c.is_auxiliary = size[kIsAuxiliary], c.smooths = size[kSmooths];
  c.totals = totals + series * kTotals, c.options = options;
  c.replicate = size[kFirstSeries] + series, c.key = size[kKey] ^ i64(c.totals[kRound]);
  c.y = y + series * (size[kYRows] > 1) * c.steps * c.observed;
  c.inputs = inputs + series * (size[kInputRows] > 1) * (c.steps + 1) * INPUTS;
  c.constants = constants + series * (size[kConstantRows] > 1) * CONSTANTS;
  c.saved = saved + series * (kStates + 1) * c.particles;
  c.end = size[kEndRows] ? end + series * (kStates + 1) * c.particles : nullptr;
  c.out = out + series * c.rows * (1 + kStates * (2 + c.levels));
  c.generations = generations + series * c.slots * (kStates + 1) * c.padded;
  c.weights = weights + series * (c.is_auxiliary ? 5 : 2) * c.padded;
  c.ancestors = ancestors + series * c.smooths * c.slots * c.padded;
  c.sums = sums + series * (kMoments + 2 * kStates) * c.tiles;
  const int first_tile = part * warps + threadIdx.x / kWarp;

  do {
    const Clock clock(c);
    if (clock.is_running && (phase == kAdvance || phase == kWhole))
      for (int tile = first_tile; tile < c.tiles; tile += parts * warps) advance(c, clock, tile);
    if (phase == kCombine || phase == kWhole) {
      __syncthreads();
      if (!clock.is_running) {
        if (threadIdx.x == 0) c.totals[kRow] = c.totals[kShift] = -1;
        return;
      }
      const Team team{c.tiles > kWarp ? int(blockDim.x) : kWarp};
      if (int(threadIdx.x) < team.size) combine(c, clock, team);
      __syncthreads();
    }
    if (phase == kSelect || phase == kWhole) {
      if (c.totals[kShift] >= 0)
        for (int tile = first_tile; tile < c.tiles; tile += parts * warps) accumulate(c, tile);
      const int row = c.totals[kRow];
      for (int task = part; task < (row < 0 ? 0 : kStates * c.levels); task += parts) {
        const int state = task / c.levels;
        double* estimates = c.out_row(row);
        const double* x = c.row(c.generation(row < c.steps ? (row + 1) % c.slots : 0), state);
        const double value = quantile(c, x, estimates[1 + state], estimates[1 + kStates + state],
                                      options[1 + task % c.levels]);
        if (threadIdx.x == 0) estimates[1 + 2 * kStates + task] = value;
      }
      __syncthreads();
    }
  } while (phase == kWhole);
}
