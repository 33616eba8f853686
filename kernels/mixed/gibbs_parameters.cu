// The small steps of a Gibbs sweep: a thread for each chain of each pattern or component. The twins
// in gpustat/mixed/_kernels/gibbs, cpu_parameters, cpu_variances and cpu_moves, give the formulas.
#include "common/variates.cuh"
#include "mixed/gibbs_state.cuh"

constexpr double kSliceWindow = 1;
constexpr int kMaxShrinks = 100;

struct Matrix {
  double* data;
  i64 row_stride, column_stride;

  __device__ double& operator()(i64 a, i64 b) const { return data[a * row_stride + b * column_stride]; }
};

__device__ inline void cholesky(Matrix matrix, int size, int rank) {
#pragma unroll 1
  for (int b = 0; b < rank; ++b)
#pragma unroll 1
    for (int a = b; a < size; ++a) {
      double entry = matrix(a, b);
#pragma unroll 1
      for (int c = 0; c < b; ++c) entry -= matrix(a, c) * matrix(b, c);
      if (a == b) matrix(a, a) = sqrt(max(entry, 0.0));
      else matrix(a, b) = matrix(b, b) > 0 ? entry / matrix(b, b) : 0;
    }
}

__device__ inline void solve_transposed(Matrix lower, Matrix sides, int size, int columns) {
#pragma unroll 1
  for (int a = size - 1; a >= 0; --a)
#pragma unroll 1
    for (int column = 0; column < columns; ++column) {
#pragma unroll 1
      for (int b = a + 1; b < size; ++b) sides(a, column) -= lower(b, a) * sides(b, column);
      sides(a, column) /= lower(a, a);
    }
}

__device__ inline double row_product(Matrix matrix, int a, int b, int columns) {
  double total = 0;
#pragma unroll 1
  for (int column = 0; column < columns; ++column) total += matrix(a, column) * matrix(b, column);
  return total;
}

// A category's part of the log density of a cut point's step.
struct Quadratic {
  double gradient, curvature, coupling;
};

// One chain's view of the parameters. Arrays whose last axis is the chain start at its entry.
struct Chain {
  const Component* components;
  const Effect* effects;
  const Pattern* patterns;
  const double* prior_squares;
  double *values, *priors, *sums, *weights, *products, *completed, *factors, *shifts;
  int chains, traits, size, terms, pattern_count;
  Matrix first, second;  // Scratch.
  Source source;

  __device__ Matrix precision_of(const Component& component) const {
    return {values + component.matrix_at, component.k, 1};
  }
  __device__ Matrix weights_of(i64 pattern) const {
    return {weights + pattern * traits * traits * chains, traits * chains, chains};
  }
  __device__ Matrix products_of(i64 pattern) const {
    return {products + pattern * size * size * chains, size * chains, chains};
  }
  __device__ Matrix completed_of(i64 pattern) const {
    return {completed + pattern * chains * traits * traits, traits, 1};
  }

  __device__ void publish_prior(const Component& term) const {
    for (int a = 0; a < term.k; ++a)
      for (int b = 0; b < term.k; ++b)
        priors[(term.squares_at + a * term.stride + b) * chains] = precision_of(term)(a, b);
  }

  __device__ void eliminate_missing(const Pattern& pattern, const i64* order) const {
    const Matrix precision = precision_of(components[pattern.component]), rows = first;
    for (int a = 0; a < traits; ++a)
      for (int b = 0; b < traits; ++b) rows(a, b) = precision(order[a], order[b]);
    for (int last = traits - 1; last >= pattern.observed; --last)
      for (int a = 0; a < last; ++a)
#pragma unroll 1
        for (int b = 0; b < last; ++b) rows(a, b) -= rows(last, a) * rows(last, b) / rows(last, last);
  }

  __device__ void publish_weights(int number, const i64* order) const {
    eliminate_missing(patterns[number], order);
    for (int a = 0; a < traits; ++a)
      for (int b = 0; b < traits; ++b)
        weights_of(number)(order[a], order[b]) = max(a, b) < patterns[number].observed ? first(a, b) : 0;
  }

  __device__ void complete_squares(int number, const i64* order) {
    const Pattern pattern = patterns[number];
    const Matrix rows = first, factor = second;
    const int observed = pattern.observed, rank = min(i64(traits), pattern.records);
    eliminate_missing(pattern, order);
    for (int a = 0; a < traits; ++a)
      for (int b = 0; b < traits; ++b) {
        const double product = products_of(number)(size - traits + order[a], size - traits + order[b]);
        factor(a, b) = b <= a && a < observed ? product : 0;
      }
    cholesky(factor, observed, min(observed, rank));
    for (int a = observed; a < traits; ++a)
      for (int column = 0; column < min(a + 1, rank); ++column) {
        const double noise =
            column < a ? source.normal() : sqrt(2 * source.gamma((pattern.records - a) / 2.0));
        double entry = noise * sqrt(rows(a, a));
        for (int b = 0; b < a; ++b) entry -= rows(a, b) * factor(b, column);
        factor(a, column) = entry / rows(a, a);
      }
    for (int a = 0; a < traits; ++a)
      for (int b = 0; b < traits; ++b)
        completed_of(number)(order[a], order[b]) = row_product(factor, a, b, rank);
  }

  __device__ void draw_precision(int number) {
    const Component component = components[number];
    if (component.prior == kHeld) return;
    const Matrix precision = precision_of(component), total = first, root = second;
    const Matrix squares{sums + component.squares_at * chains, component.stride * chains, chains};
    const int k = component.k;
    for (int a = 0; a < k; ++a) {
      for (int b = 0; b <= a; ++b) {
        double entry = prior_squares[component.matrix_at + a * k + b];
        if (number < terms) entry += (squares(a, b) + squares(b, a)) / 2;
        for (i64 pattern = component.first_pattern; pattern < component.end_pattern; ++pattern)
          entry += completed_of(pattern)(a, b);
        total(a, b) = entry;
      }
      const Effect effect = effects[component.first_effect + a];
      if (component.prior == kHalfT)
        total(a, a) += source.gamma((effect.prior_df + 1) / 2) / (effect.rate + precision(a, a) / 2);
      for (int b = 0; b < a; ++b) {
        if (effects[component.first_effect + b].block == effect.block) root(a, b) = source.normal();
        else root(a, b) = total(a, b) = 0;
        root(b, a) = 0;
      }
      root(a, a) = sqrt(2 * source.gamma(effect.bartlett_df / 2));
    }
    cholesky(total, k, k);
    solve_transposed(total, root, k, k);
    for (int a = 0; a < k; ++a)
      for (int b = 0; b < k; ++b) precision(a, b) = row_product(root, a, b, k);
  }

  // The factor of a term's effect `a`, which is 1 if the prior refuses the proposal.
  __device__ double rescale(const Component& term, int a) {
    const int number = term.first_effect + a;
    const Effect effect = effects[number];
    double gradient = 0, curvature = 0;
    for (int pattern = 0; pattern < pattern_count; ++pattern) {
      const Matrix product = products_of(pattern), weight = weights_of(pattern);
      for (int other = 0; other < traits; ++other)
        gradient += product(number, size - traits + other) * weight(effect.trait, other);
      for (int other = 0; other < number; ++other)
        gradient -= product(number, other) * (factors[other * chains] - 1) *
                    weight(effect.trait, effects[other].trait);
      curvature += product(number, number) * weight(effect.trait, effect.trait);
    }
    if (!(curvature > 0)) return 1;
    const double factor = 1 + (gradient + source.normal() * sqrt(curvature)) / curvature;
    const Matrix precision = precision_of(term);
    double log_ratio = (effect.groups - effect.prior_df - 1) * log(fabs(factor));
    if (term.prior == kHalfT) {
      const double half = precision(a, a) / 2;
      log_ratio -= (effect.prior_df + 1) / 2 *
                   log((effect.rate + half / (factor * factor)) / (effect.rate + half));
    } else {
      for (int b = 0; b < term.k; ++b) {
        const double change = b == a ? (1 / (factor * factor) - 1) / 2 : 1 / factor - 1;
        log_ratio -= change * precision(a, b) * prior_squares[term.matrix_at + a * term.k + b];
      }
    }
    if (!(log_ratio > log(source.uniform()))) return 1;
#pragma unroll 1
    for (int b = 0; b < term.k; ++b) precision(a, b) /= factor, precision(b, a) /= factor;
    return factor;
  }

  __device__ Quadratic category(int number, double near, double far) const {
    const Matrix product = products_of(number);
    const int residual = size - 1, one = size - 2, predictor = size - 3;
    const double records = product(one, one);
    const double liabilities = product(one, predictor) + product(one, residual);
    double residuals = product(one, residual);
    double crossed = product(predictor, residual) + product(residual, residual);
    const double squares = product(predictor, predictor) + product(predictor, residual) + crossed;
    for (int effect = 0; effect < predictor; ++effect) {
      const double change = 1 - factors[effect * chains];
      residuals += change * product(one, effect);
      crossed += change * (product(predictor, effect) + product(residual, effect));
    }
    if (fabs(far) == infinity()) return {residuals, records, 0};
    const double width = near - far, shares = (liabilities - far * records) / width;
    const double curvature = (squares - far * (2 * liabilities - far * records)) / (width * width);
    return {(crossed - far * residuals) / width, curvature, shares - curvature};
  }

  __device__ void draw_cuts(double* cuts, int first_free, int count) {
    double step = 0;
    for (int j = first_free; j < count; ++j) {
      const double below = j > 0 ? cuts[j - 1] : -infinity();
      const double above = j + 1 < count ? cuts[j + 1] : infinity();
      const Quadratic lower = category(j, cuts[j], below - step), upper = category(j + 1, cuts[j], above);
      const double gradient = lower.gradient + (upper.gradient + lower.coupling * step);
      const double curvature = lower.curvature + upper.curvature, level = log(source.uniform());
      double low = -kSliceWindow * source.uniform(), high = low + kSliceWindow;
      step = 0;
#pragma unroll 1
      for (int shrinks = 0; shrinks < kMaxShrinks; ++shrinks) {
        const double trial = low + (high - low) * source.uniform();
        double log_ratio = -trial * (gradient + curvature * trial / 2);
        log_ratio += patterns[j].records * log1p(trial / (cuts[j] - below));
        log_ratio += patterns[j + 1].records * log1p(trial / (cuts[j] - above));
        if (log_ratio > level) {
          step = trial;
          break;
        }
        (trial < 0 ? low : high) = trial;
      }
      cuts[j] += step;
    }
  }

  __device__ void draw_shifts(const Component& term) {
    const Effect* effect = effects + term.first_effect;
    const Matrix precision = precision_of(term), lower = first;
    const Matrix shift{shifts + term.first_effect * chains, chains, 0};
    const int k = term.k;
    for (int a = 0; a < k; ++a)
      for (int b = 0; b <= a; ++b)
        lower(a, b) = effect[a].is_shifted && effect[b].is_shifted ? term.weight * precision(a, b) : a == b;
    cholesky(lower, k, k);
    for (int a = 0; a < k; ++a) {
      double gradient = 0;
      for (int b = 0; b < k; ++b)
        gradient -= precision(a, b) *
                    (sums[(term.totals_at + b) * chains] * factors[(term.first_effect + b) * chains]);
      for (int b = 0; b < a; ++b) gradient -= lower(a, b) * shift(b, 0);
      shift(a, 0) = effect[a].is_shifted ? gradient / lower(a, a) : 0;
    }
    for (int a = 0; a < k; ++a)
      if (effect[a].is_shifted) shift(a, 0) += source.normal();
    solve_transposed(lower, shift, k, 1);
  }

  __device__ void draw_moves(bool settled, double* cuts, int first_free, int count) {
    for (const Component* term = components; term < components + terms; ++term)
      for (int a = 0; a < term->k; ++a)
        factors[(term->first_effect + a) * chains] =
            settled && term->prior != kHeld ? rescale(*term, a) : 1;
    if (settled) draw_cuts(cuts, first_free, count);
    for (const Component* term = components; term < components + terms; ++term) {
      draw_shifts(*term);
      for (i64 effect = term->first_effect; effect < term->first_effect + term->k; ++effect)
        for (int j = 0; j < count; ++j) cuts[j] += shifts[effect * chains] * effects[effect].cut_shift;
    }
  }
};

// `scratch` has two matrices of `largest` rows and columns for each task, with the task last.
__global__ void __launch_bounds__(32, 1) update_parameters(
    int step, int tasks, int chains, int traits, int size, int largest, int component_count,
    int pattern_count, int value_count, double* scratch, i64* clock, const i64* components,
    const i64* effects, const i64* patterns, const i64* orders, const double* prior_squares,
    double* values, double* priors, double* sums, double* weights, double* products,
    double* completed, double* factors, double* shifts, int terms, int cuts, int first_free_cut,
    u64 key) {
  const i64 task = global_thread(), row = i64(largest) * tasks;
  if (task >= tasks) return;
  const int number = task / chains, at = task % chains;
  Chain chain{reinterpret_cast<const Component*>(components), reinterpret_cast<const Effect*>(effects),
              reinterpret_cast<const Pattern*>(patterns), prior_squares, values + at * value_count,
              priors + at, sums + at, weights + at, products + at, completed + at * traits * traits,
              factors + at, shifts + at, chains, traits, size, terms, pattern_count,
              {scratch + task, row, tasks}, {scratch + largest * row + task, row, tasks},
              {{key + step, u32(at), u32(clock[kSweep])}, u32(number)}};
  if (step == kBegin) {
    for (int other = 0; other < (clock[kSweep] == 0 ? chains : 0); ++other)
      for (const Component* c = chain.components; c < chain.components + component_count; ++c) {
        const double factor = exp(c->dispersion * chain.source.normal());
        for (int entry = 0; entry < c->k * c->k; ++entry)
          values[other * value_count + c->matrix_at + entry] *= factor;
      }
    ++clock[kSweep];
  } else if (step == kDrawMoves) {
    chain.draw_moves(is_settled(clock), chain.values + value_count - cuts, first_free_cut, cuts);
  } else if (step == kPublish) {
    if (number < pattern_count) chain.publish_weights(number, orders + number * traits);
    else chain.publish_prior(chain.components[number - pattern_count]);
  } else if (is_settled(clock)) {
    if (step == kComplete) chain.complete_squares(number, orders + number * traits);
    else chain.draw_precision(number);
  }
}
