// Each feature's residuals from the covariates, and its fit. arguments.py explains Regression and
// Summary. A warp takes a feature, and each lane keeps to its own samples.
#include "common/reduce.cuh"

#define FOR_LANES_SAMPLES(i) for (int i = threadIdx.x % kWarp; i < samples; i += kWarp)

// Remove the part of x along a unit vector, and return its size.
__device__ inline double project_out(double* x, const double* direction, int samples) {
  double product = 0;
  FOR_LANES_SAMPLES(i) product += x[i] * direction[i];
  product = team_sum<kWarp>(product);
  FOR_LANES_SAMPLES(i) x[i] -= product * direction[i];
  return product;
}

__device__ inline void centre(double* x, int samples) {
  double total = 0;
  FOR_LANES_SAMPLES(i) total += x[i];
  total = team_sum<kWarp>(total);
  FOR_LANES_SAMPLES(i) x[i] -= total / samples;
}

__global__ void standardise(const double* __restrict__ values, int samples, i64 width,
                            const i64* __restrict__ picks, i64 count, int columns,
                            const double* __restrict__ design, const double* __restrict__ weights,
                            int effects, bool centred, int powers, double* __restrict__ features,
                            double* __restrict__ residuals, double* __restrict__ summary) {
  const i64 feature = global_thread() / kWarp;
  if (feature >= count) return;
  const double* source = values + (picks ? picks[feature] : feature);
  double* x = features + feature * powers * samples;
  double lowest = infinity(), highest = -infinity();
  bool is_missing = false;
  FOR_LANES_SAMPLES(i) {
    const double value = x[i] = source[i * width];
    lowest = min(lowest, value), highest = max(highest, value);
    is_missing |= value != value;
  }
  lowest = -team_max<kWarp>(-lowest), highest = team_max<kWarp>(highest);
  double largest = max(fabs(lowest), fabs(highest));
  if (__any_sync(kWholeWarp, is_missing) && !(largest == infinity() && lowest <= highest))
    largest = not_a_number();
  if (centred) centre(x, samples);
  FOR_LANES_SAMPLES(i) x[i] /= largest;
  if (centred) centre(x, samples);  // The first mean was rounded to the digits of the values.
  for (i64 column = effects; column < columns; ++column)
    project_out(x, design + column * samples, samples);
  double squares = 0;
  FOR_LANES_SAMPLES(i) squares += x[i] * x[i];
  squares = team_sum<kWarp>(squares);
  FOR_LANES_SAMPLES(i) {
    x[i] /= sqrt(squares);
    if (powers == 2) x[samples + i] = x[i] * x[i];
  }
  if (!summary) return;

  double* errors = residuals + feature * samples;
  double square_effect = 0, effect = 0, explained = 0, variance = 0;
  FOR_LANES_SAMPLES(i) {
    errors[i] = x[i];
    square_effect += x[i] * x[i] * design[i];
  }
  for (i64 column = 0; column < effects; ++column) {
    effect = project_out(errors, design + column * samples, samples);
    explained += effect * effect;
  }
  FOR_LANES_SAMPLES(i) variance += errors[i] * errors[i] * weights[i];
  const double row[] = {largest, lowest < highest ? sqrt(squares / samples) * largest : 0,
                        effects == 1 ? effect : sqrt(explained), team_sum<kWarp>(variance),
                        team_sum<kWarp>(square_effect)};
  if (threadIdx.x % kWarp == 0)
#pragma unroll
    for (int field = 0; field < 5; ++field) summary[5 * feature + field] = row[field];
}
