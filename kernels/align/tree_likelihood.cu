// Felsenstein's pruning and its derivatives, as the programs of align/_kernels/trees/plan.py.
#include "common/reduce.cuh"

enum Operation { kPropagate, kScore, kDifferentiate };
[[maybe_unused]] constexpr int kNone = -1;
// A team of lanes shares a site's categories.
[[maybe_unused]] constexpr int kTeam = 4, kTile = kWarp / kTeam;
[[maybe_unused]] constexpr double kRateMatrix = -1, kSmall = 0x1p-128, kLog2 = 0.6931471805599453;

// P = I + V expm1(eigenvalues t) V^-1, which is exact for short branches too. A thread fills a row,
// and blockIdx.x counts the programs from `first_program`.
template <int STATES>
__global__ void fill_matrices(const double* lengths, const i64* length_starts, i64 first_program,
                              const double* eigenvalues, const double* vectors,
                              const double* inverses, i64 models, int categories,
                              double* __restrict__ matrices) {
  const i64 program = first_program + blockIdx.x, model = min(program, models - 1);
  const i64 index = i64(blockIdx.y) * blockDim.x + threadIdx.x;
  const int i = index % STATES, k = index / STATES % categories;
  const i64 branch = length_starts[program] + index / STATES / categories;
  if (branch >= length_starts[program + 1]) return;
  const double length = lengths[branch];
  const bool is_rate = length == kRateMatrix;
  double row[STATES] = {};
#pragma unroll 1
  for (int m = 0; m < STATES; ++m) {
    const double eigenvalue = eigenvalues[(model * categories + k) * STATES + m];
    const double weight = vectors[(model * STATES + i) * STATES + m] *
                          (is_rate ? eigenvalue : expm1(eigenvalue * length));
#pragma unroll
    for (int j = 0; j < STATES; ++j) row[j] += weight * inverses[(model * STATES + m) * STATES + j];
  }
  matrices += (((branch - length_starts[first_program]) * categories + k) * STATES + i) * STATES;
#pragma unroll
  for (int j = 0; j < STATES; ++j) matrices[j] = row[j] + (j == i && !is_rate);
}

// For whole numbers up to 1023. Those below -1022 give 0.
__device__ inline double power_of_two(double exponent) {
  return __longlong_as_double(i64(max(exponent, -1023.0) + 1023) << 52);
}

// Fills x from one message or two, and returns the power of two that x lacks.
template <int STATES>
__device__ double read_operand(double (&x)[STATES], const double* first, const double* second) {
  double exponent = first[STATES * kWarp], largest = 0;
#pragma unroll
  for (int j = 0; j < STATES; ++j) x[j] = first[j * kWarp];
  if (!second) return exponent;
  exponent += second[STATES * kWarp];
#pragma unroll
  for (int j = 0; j < STATES; ++j) largest = max(largest, x[j] *= second[j * kWarp]);
  if (largest >= kSmall) return exponent;
  const double shift = (__double_as_longlong(largest) >> 52) - 1023, factor = power_of_two(-shift);
#pragma unroll
  for (int j = 0; j < STATES; ++j) x[j] *= factor;
  return exponent + shift;
}

// A lane only ever touches its own column of the slots, so a warp's loads are coalesced.
template <int STATES>
__global__ void __launch_bounds__(256)
    interpret(const int* __restrict__ steps, const i64* segment_starts, const i64* program_starts,
              const i64* length_starts, int shared_slots, int slot_count, i64 outputs,
              const double* __restrict__ matrices, const double* __restrict__ frequencies,
              i64 models, int categories, const int* __restrict__ letters, const double* weights,
              const i64* samples, i64 tiles, int taxa, int groups, i64 first_task, double* slots,
              double* sums, double* sites) {
  const i64 program = (first_task + blockIdx.x) / groups, group = (first_task + blockIdx.x) % groups;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  const int site = lane / kTeam, member = lane % kTeam, private_slots = slot_count - shared_slots;
  constexpr int kMessage = (STATES + 1) * kWarp;
  const i64 slot_size = (categories + kTeam - 1) / kTeam * kMessage;
  slots += blockIdx.x * slot_size * (shared_slots + warps * private_slots) + lane;
  matrices += (length_starts[program] - length_starts[first_task / groups]) * categories * STATES * STATES;
  frequencies += min(program, models - 1) * STATES;
  sums += 2 * group * outputs;

  auto message = [&](int slot, int k) {
    return slots + (slot < shared_slots ? slot : slot + warp * private_slots) * slot_size +
           k / kTeam * kMessage;
  };
  auto run_segment = [&](i64 segment, i64 tile) {
    const double weight = member ? 0 : weights[(samples[program] * tiles + tile) * kTile + site];
    double likelihood = 0, likelihood_exponent = 0;
    const int* end = steps + 5 * segment_starts[segment + 1];
    for (const int* step = steps + 5 * segment_starts[segment]; step < end; step += 5) {
      const int operation = step[0], first = step[1], second = step[2];
      const int argument = step[3], target = step[4];
      double total = 0, top = -1e300;
      for (int k = member; k < categories; k += kTeam) {
        double x[STATES], exponent = 0;
        if (first < 0) {
          const int bits = letters[(tile * taxa + ~first) * kTile + site];
#pragma unroll
          for (int j = 0; j < STATES; ++j) x[j] = bits >> j & 1;
        } else {
          exponent = read_operand(x, message(first, k), second == kNone ? nullptr : message(second, k));
        }
        if (operation == kPropagate) {
          auto row = reinterpret_cast<const double2*>(matrices + (i64(argument) * categories + k) * STATES * STATES);
          double* y = message(target, k);
#pragma unroll 4
          for (int i = 0; i < STATES; ++i, row += STATES / 2) {
            double sum = 0;
#pragma unroll
            for (int j = 0; j < STATES / 2; ++j) {
              const double2 entries = row[j];
              sum = fma(entries.y, x[2 * j + 1], fma(entries.x, x[2 * j], sum));
            }
            y[i * kWarp] = sum;
          }
          y[STATES * kWarp] = exponent;
          continue;
        }
        const double* other = message(argument, k);
        double product = 0;
#pragma unroll
        for (int j = 0; j < STATES; ++j) product += x[j] * frequencies[j] * other[j * kWarp];
        exponent += other[STATES * kWarp];
        const double higher = max(top, exponent);
        total = total * power_of_two(top - higher) + product * power_of_two(exponent - higher);
        top = higher;
      }
      if (operation == kPropagate) continue;
      const double highest = team_max<kTeam>(top);
      total = team_sum<kTeam>(total * power_of_two(top - highest));
      double value;
      if (operation == kScore) {
        likelihood = total, likelihood_exponent = highest;
        value = highest * kLog2 + log(total / categories);
        if (sites && member == 0) sites[(program * tiles + tile) * kTile + site] = value;
      } else {
        value = total / likelihood * power_of_two(highest - likelihood_exponent);
        const double squares = team_sum<kWarp>(weight * value * value);
        if (lane == 0) sums[2 * i64(target) + 1] += squares;
      }
      const double sum = team_sum<kWarp>(member ? 0 : weight * value);
      if (lane == 0) sums[2 * i64(target)] += sum;
    }
  };

  const i64 shared_segment = program_starts[program], stop = program_starts[program + 1];
  for (i64 tile = group * tiles / groups; tile < (group + 1) * tiles / groups; ++tile) {
    if (warp == 0) run_segment(shared_segment, tile);
    __syncthreads();
    for (i64 segment = shared_segment + 1 + warp; segment < stop; segment += warps)
      run_segment(segment, tile);
    __syncthreads();
  }
}
