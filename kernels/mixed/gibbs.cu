// The passes of a Gibbs sweep. gpustat/mixed/_kernels/gibbs/stages.py describes the sites, and the
// CPU's twins lie beside it. In every array of the state, the chain is the last axis.
#include "common/reduce.cuh"
#include "common/variates.cuh"
#include "mixed/gibbs_state.cuh"

constexpr int kThreads = 256;

// A team is a thread, a warp or a whole block.
template <int TEAM>
__device__ double sum_over_team(double value) {
  if constexpr (TEAM > kWarp) return block_sum(value);
  else return team_sum<TEAM>(value);
}

template <int TEAM>
__device__ void wait_for_team() {
  if constexpr (TEAM > kWarp) __syncthreads();
  else if constexpr (TEAM > 1) __syncwarp();
}

// Each of `teams` teams for each chain draws `turns` sites, one after another, given all others.
// x' prior_sums is then U'QU but for symmetry.
// Loops of unknown length stay rolled, to leave registers for more warps.
template <int EFFECTS, int TEAM>
__global__ void __launch_bounds__(256, 1) draw_sites(
    i64 first, i64 teams, i64 turns, int traits, int chains, const u32* __restrict__ visit_starts,
    const u32* __restrict__ records, const u32* __restrict__ patterns,
    const double* __restrict__ covariates, const u32* __restrict__ link_starts,
    const u32* __restrict__ neighbours, const double* __restrict__ links,
    const double* __restrict__ diagonal, const bool* __restrict__ is_free,
    const u32* __restrict__ trait_of, int related,
    const double* __restrict__ precisions, const double* __restrict__ prior, u64 key,
    const i64* __restrict__ clock, double* x, double* errors, double* __restrict__ prior_sums) {
  const i64 team = global_thread() / TEAM / chains;
  const int chain = global_thread() / TEAM % chains, lane = threadIdx.x % TEAM;
  if (team >= teams) return;
  const Stream stream{key, u32(chain), u32(clock[kSweep])};

#pragma unroll 1
  for (i64 site = first + team * turns; site < first + (team + 1) * turns; ++site) {
    const i64 offset = site * EFFECTS * chains + chain;
    double earlier[EFFECTS] = {}, prior_sum[EFFECTS] = {}, step[EFFECTS] = {}, value[EFFECTS];
    double lower[EFFECTS][EFFECTS] = {};
    const i64 middle = link_starts[2 * site + 1];
#pragma unroll 1
    for (i64 link = i64(link_starts[2 * site]) + lane; link < link_starts[2 * site + 2]; link += TEAM) {
      const double* other = x + i64(neighbours[link]) * EFFECTS * chains + chain;
#pragma unroll
      for (int a = 0; a < EFFECTS; ++a) {
        const double term = a < related ? links[link] * other[a * chains] : 0;
        prior_sum[a] += term;
        earlier[a] += link < middle ? term : 0;
      }
    }
#pragma unroll 1
    for (i64 visit = i64(visit_starts[site]) + lane; visit < visit_starts[site + 1]; visit += TEAM) {
      const double* error = errors + i64(records[visit]) * traits * chains + chain;
      const double* covariate = covariates + visit * EFFECTS;
#pragma unroll
      for (int a = 0; a < EFFECTS; ++a) {
        const double* row =
            precisions + (i64(patterns[visit]) * traits + trait_of[a]) * traits * chains + chain;
#pragma unroll 1
        for (int t = 0; t < traits; ++t) step[a] += covariate[a] * row[t * chains] * error[t * chains];
#pragma unroll
        for (int b = 0; b <= a; ++b)
          lower[a][b] += covariate[a] * covariate[b] * row[trait_of[b] * chains];
      }
    }
#pragma unroll
    for (int a = 0; a < EFFECTS; ++a) {
      value[a] = x[offset + a * chains];
      earlier[a] = sum_over_team<TEAM>(earlier[a]);
      prior_sum[a] = sum_over_team<TEAM>(prior_sum[a]) + (a < related ? diagonal[site] : 1) * value[a];
    }

    // With the precision as L L', the step is inverse(L') (inverse(L) gradient + noise). L's diagonal
    // is stored inverted, and as 0 where an effect is held.
#pragma unroll
    for (int a = 0; a < EFFECTS; ++a) {
      const double* row = prior + a * EFFECTS * chains + chain;
      step[a] = sum_over_team<TEAM>(step[a]);
#pragma unroll
      for (int b = 0; b < EFFECTS; ++b) step[a] -= row[b * chains] * prior_sum[b];
#pragma unroll
      for (int b = 0; b <= a; ++b) {
        double entry =
            sum_over_team<TEAM>(lower[a][b]) + (a < related ? diagonal[site] : 1) * row[b * chains];
#pragma unroll
        for (int c = 0; c < b; ++c) entry -= lower[a][c] * lower[b][c];
        if (b < a) {
          lower[a][b] = entry * lower[b][b];
          step[a] -= lower[a][b] * step[b];
        } else {
          lower[a][a] = is_free[site * EFFECTS + a] ? 1 / sqrt(entry) : 0;
          step[a] *= lower[a][a];
        }
      }
    }
    double2 noise = {};
#pragma unroll
    for (int a = EFFECTS - 1; a >= 0; --a) {
      const i64 draw = site * EFFECTS + a;
      if (a == EFFECTS - 1 || draw % 2) noise = normal_pair(stream, u32(draw / 2));
      step[a] += draw % 2 ? noise.y : noise.x;
#pragma unroll
      for (int b = a + 1; b < EFFECTS; ++b) step[a] -= lower[b][a] * step[b];
      step[a] *= lower[a][a];
    }

#pragma unroll 1
    for (i64 visit = i64(visit_starts[site]) + lane; visit < visit_starts[site + 1]; visit += TEAM) {
      double* error = errors + i64(records[visit]) * traits * chains + chain;
#pragma unroll
      for (int a = 0; a < EFFECTS; ++a)
        error[trait_of[a] * chains] -= covariates[visit * EFFECTS + a] * step[a];
    }
    wait_for_team<TEAM>();  // All have read the old value.
#pragma unroll
    for (int a = 0; a < EFFECTS; ++a) {
      if (lane > 0) continue;
      const double drawn = x[offset + a * chains] = value[a] + step[a];
      prior_sums[offset + a * chains] = (a < related ? diagonal[site] : 1) * drawn + 2 * earlier[a];
    }
    wait_for_team<TEAM>();  // The next site may read what this one wrote.
  }
}

// Sums `term(row, chain)` over a tile's rows into out[chain], in a fixed order. A block
// takes kThreads / chains rows at a time.
template <typename Term>
__device__ void sum_over_tile(const i64* tiles, int chains, double* out, Term term) {
  __shared__ double partial[kThreads];
  const int rows = kThreads / chains, chain = threadIdx.x % chains, first = threadIdx.x / chains;
  const i64 start = tiles[blockIdx.x], stop = tiles[blockIdx.x + 1];
  double total = 0;
  for (i64 row = start + first; first < rows && row < stop; row += rows) total += term(row, chain);
  __syncthreads();  // An earlier call may still be reading.
  partial[threadIdx.x] = total;
  __syncthreads();
  if (first > 0) return;
  for (int other = 1; other < rows; ++other) total += partial[other * chains + chain];
  out[chain] = total;
}

// sums[tile] = x' prior_sums, above a row of 1'QU.
__global__ void __launch_bounds__(256) stage_sums(
    int effects, int related, int chains, const i64* __restrict__ tiles,
    const double* __restrict__ row_sums, const double* __restrict__ x,
    const double* __restrict__ prior_sums, double* __restrict__ sums) {
  double* out = sums + i64(blockIdx.x) * (effects + 1) * effects * chains;
  for (int a = 0; a <= effects; ++a)
    for (int b = 0; b < effects; ++b)
      sum_over_tile(tiles, chains, out + (a * effects + b) * chains, [=](i64 site, int chain) {
        const i64 at = site * effects * chains + chain;
        if (a < effects) return x[at + a * chains] * prior_sums[at + b * chains];
        return x[at + b * chains] * (b < related ? row_sums[site] : 1);
      });
}

// sums[tile] = the cross-products of the `given` regressors and then the residuals.
__global__ void __launch_bounds__(256) tile_products(
    int given, int traits, int chains, const i64* __restrict__ clock, const i64* __restrict__ tiles,
    const double* __restrict__ regressors, const double* __restrict__ errors, double* sums) {
  if (!is_settled(clock)) return;
  const int size = given + traits;
  double* out = sums + i64(blockIdx.x) * size * size * chains;
  const auto column = [=](int a, i64 record, int chain) {
    return a < given ? regressors[(record * given + a) * chains + chain]
                     : errors[(record * traits + a - given) * chains + chain];
  };
  for (int a = 0; a < size; ++a)
    for (int b = 0; b <= a; ++b) {
      double* lower = out + (a * size + b) * chains;
      sum_over_tile(tiles, chains, lower, [=](i64 record, int chain) {
        return column(a, record, chain) * column(b, record, chain);
      });
      if (threadIdx.x < chains) out[(b * size + a) * chains + threadIdx.x] = lower[threadIdx.x];
    }
}

// out[group, column] = the sum of that column over the group's tiles, by a warp.
__global__ void add_tiles(i64 count, int width, const i64* __restrict__ groups,
                          const double* __restrict__ sums, double* __restrict__ out) {
  const i64 i = global_thread() / kWarp, group = i / width;
  if (i >= count) return;
  double total = 0;
  for (i64 tile = groups[group] + threadIdx.x % kWarp; tile < groups[group + 1]; tile += kWarp)
    total += sums[tile * width + i % width];
  total = team_sum<kWarp>(total);
  if (threadIdx.x % kWarp == 0) out[i] = total;
}

// A sparse row times one chain's x, in all threads of a team.
template <int TEAM>
__device__ double row_times(const u32* starts, const u32* columns, const double* values, i64 row,
                            const double* x, int chains) {
  double total = 0;
  for (i64 entry = i64(starts[row]) + threadIdx.x % TEAM; entry < starts[row + 1]; entry += TEAM)
    total = fma(x[i64(columns[entry]) * chains], values[entry], total);
  return team_sum<TEAM>(total);
}

// The residuals y - W x. Without y it gives the regressors W x, which only settled sweeps need.
template <int TEAM>
__global__ void multiply(i64 count, int chains, const i64* __restrict__ clock,
                         const u32* __restrict__ starts, const u32* __restrict__ columns,
                         const double* __restrict__ values, const double* __restrict__ x,
                         const double* __restrict__ y, double* __restrict__ out) {
  const i64 i = global_thread() / TEAM, row = i / chains;
  if (i >= count || !(y || is_settled(clock))) return;
  const double product = row_times<TEAM>(starts, columns, values, row, x + i % chains, chains);
  if (threadIdx.x % TEAM == 0) out[i] = y ? y[row] - product : product;
}

// Replaces residuals from 0 by those of liabilities between the cut points of each record's category.
__global__ void draw_liabilities(i64 count, int chains, int cuts, int value_count, u64 key,
                                 const i64* __restrict__ clock, const i64* __restrict__ bounds,
                                 const double* __restrict__ values, double* __restrict__ errors) {
  const i64 i = global_thread(), record = i / chains;
  if (i >= count) return;
  const int chain = i % chains;
  int category = 0;
  while (record >= bounds[category + 1]) ++category;
  const double* above = values + (chain + 1) * value_count - cuts + category;
  const double low = category > 0 ? above[-1] : -infinity(), high = category < cuts ? *above : infinity();
  Source source{{key, u32(chain), u32(clock[kSweep])}, u32(record)};
  errors[i] = normal_between(low + errors[i], high + errors[i], source.uniform());
}

// Scales and shifts each effect of a stage. `numbers` are its effects' rows of the moves.
__global__ void move_stage(i64 count, int effects, int chains, const bool* __restrict__ is_free,
                           const i64* __restrict__ numbers, const double* __restrict__ factors,
                           const double* __restrict__ shifts, double* __restrict__ x) {
  const i64 i = global_thread(), slot = i / chains;
  if (i >= count || !is_free[slot]) return;
  const i64 at = numbers[slot % effects] * chains + i % chains;
  x[i] = fma(x[i], factors[at], shifts[at]);
}

// x -= offsets shifts, for the fixed effects.
__global__ void offset_shifts(i64 count, int effects, int chains, const double* __restrict__ offsets,
                              const double* __restrict__ shifts, double* __restrict__ x) {
  const i64 i = global_thread();
  if (i >= count) return;
  for (int effect = 0; effect < effects; ++effect)
    x[i] -= offsets[i / chains * effects + effect] * shifts[effect * chains + i % chains];
}

// Adds each reported effect and its square, over the first `kept` chains.
template <int TEAM>
__global__ void add_moments(i64 count, int kept, int chains, const i64* __restrict__ clock,
                            const u32* __restrict__ starts, const u32* __restrict__ columns,
                            const double* __restrict__ values, const double* __restrict__ x,
                            double* __restrict__ moments) {
  const i64 row = global_thread() / TEAM;
  if (row >= count || kept_draw(clock) < 0) return;
  double total = 0, square = 0;
  for (int chain = 0; chain < kept; ++chain) {
    const double value = row_times<TEAM>(starts, columns, values, row, x + chain, chains);
    total += value, square += value * value;
  }
  if (threadIdx.x % TEAM == 0) moments[2 * row] += total, moments[2 * row + 1] += square;
}

// Writes this sweep's row of the trace, with a warp for each entry.
__global__ void store_draw(int kept, int width, int value_count, int chains,
                           const i64* __restrict__ clock, const u32* __restrict__ starts,
                           const u32* __restrict__ columns, const double* __restrict__ entries,
                           const double* __restrict__ x, const double* __restrict__ values,
                           const i64* __restrict__ traced, double* __restrict__ trace) {
  const i64 i = global_thread() / kWarp, chain = i / width, column = i % width, draw = kept_draw(clock);
  if (chain >= kept || draw < 0) return;
  const double value =
      column < value_count
          ? values[chain * value_count + column]
          : row_times<kWarp>(starts, columns, entries, traced[column - value_count], x + chain, chains);
  if (threadIdx.x % kWarp == 0) trace[draw * kept * width + i] = value;
}
