// The passes of a Gibbs sweep. gpustat/mixed/_kernels/gibbs/stages.py describes the sites, and the
// CPU's twins lie beside it. In every array of the state, the chain is the last axis.
#include "common/normals.cuh"
#include "common/reduce.cuh"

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
// x' prior_sums is then U'QU but for symmetry, and the sum of `totals` is 1'QU.
// Loops of unknown length stay rolled, to leave registers for more warps.
template <int EFFECTS, int TEAM>
__global__ void __launch_bounds__(256, 1) draw_sites(
    i64 first, i64 teams, i64 turns, int traits, int chains, const u32* __restrict__ visit_starts,
    const u32* __restrict__ records, const u32* __restrict__ patterns,
    const double* __restrict__ covariates, const u32* __restrict__ link_starts,
    const u32* __restrict__ neighbours, const double* __restrict__ links,
    const double* __restrict__ diagonal, const double* __restrict__ row_sums,
    const bool* __restrict__ is_free, const u32* __restrict__ trait_of, int related,
    const double* __restrict__ precisions, const double* __restrict__ prior, u64 key, u32 sweep,
    double* x, double* errors, double* __restrict__ prior_sums, double* __restrict__ totals) {
  const i64 team = global_thread() / TEAM / chains;
  const int chain = global_thread() / TEAM % chains, lane = threadIdx.x % TEAM;
  if (team >= teams) return;
  const Stream stream{key, u32(chain), sweep};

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
      totals[offset + a * chains] = (a < related ? row_sums[site] : 1) * drawn;
    }
    wait_for_team<TEAM>();  // The next site may read what this one wrote.
  }
}

// sums[tile, a, b, chain] = the sum over the tile's rows of left[row, a, chain] * right[row, b, chain].
__global__ void tile_products(i64 count, int lefts, int rights, int chains,
                              const i64* __restrict__ tiles, const double* __restrict__ left,
                              const double* __restrict__ right, double* __restrict__ sums) {
  const i64 i = global_thread(), tile = i / chains / rights / lefts;
  if (tile >= count) return;
  const int chain = i % chains, b = i / chains % rights, a = i / chains / rights % lefts;
  double total = 0;
  for (i64 row = tiles[tile]; row < tiles[tile + 1]; ++row)
    total = fma(left[(row * lefts + a) * chains + chain],
                right[(row * rights + b) * chains + chain], total);
  sums[i] = total;
}

__device__ inline double upper_tail(double z) { return 0.5 * erfc(z * 0.7071067811865476); }

// A truncated normal draw by inversion, from the nearer tail. The quantile is Abramowitz and
// Stegun's 26.2.23, refined by a step of Halley's method.
__device__ inline double normal_between(double low, double high, double uniform) {
  const bool is_upper = low > -high;
  const double near = is_upper ? low : -high, far = is_upper ? high : -low, beyond = upper_tail(far);
  const double above = beyond + (is_upper ? uniform : 1 - uniform) * (upper_tail(near) - beyond);
  const double tail = max(min(above, 1 - above), 1e-300), t = sqrt(-2 * log(tail));
  double z = t - (2.515517 + t * (0.802853 + t * 0.010328)) /
                     (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)));
  const double newton = (upper_tail(z) - tail) * 2.5066282746310002 * exp(z * z / 2);
  z += newton / (1 - z * newton / 2);
  z = min(max(above < 0.5 ? z : -z, near), far);
  return is_upper ? z : -z;
}

// Replaces residuals from 0 by those of liabilities between the cut points of each record's category.
__global__ void draw_liabilities(i64 count, int chains, const u32* __restrict__ categories,
                                 const double* __restrict__ cuts, u64 key, u32 sweep,
                                 double* __restrict__ errors) {
  const i64 i = global_thread();
  if (i >= count) return;
  const Words bits = Stream{key, u32(i % chains), sweep}.philox(u32(i / chains), 0);
  const double* bounds = cuts + i64(categories[i / chains]) * chains + i % chains;
  errors[i] = normal_between(bounds[0] + errors[i], bounds[chains] + errors[i],
                             open_uniform(bits.word[0], bits.word[1]));
}
