// The scores, filters and posterior decoding of a profile HMM, a target to a warp.
// The twins are in gpustat/align/_kernels/hmm/cpu.
#include "align/hmm_rows.cuh"

constexpr double kMsvUnits = 3 / kLog2, kViterbiUnits = 500 / kLog2;
constexpr int kMsvHeadroom = 62, kViterbiBase = 12000, kFlankNats = 3;

template <bool VITERBI>
__global__ void score(const u8* codes, const i64* tasks, Longs<4> shape, double* scratch, const double* moves,
                      const double* odds, double* results) {
  const i64 team = global_thread() / kWarp;
  if (team >= shape.at[kTeams]) return;
  const Model<Odds<double, VITERBI>> model{moves, odds, int(shape.at[kSpan])};
  double* row = scratch + team * shape.at[kScratch];
  for (i64 number = team; number < shape.at[kTasks]; number += shape.at[kTeams]) {
    const i64* task = tasks + kTask * number;
    const double leave = leaving_flank(task, true);
    Totals totals;
    model.clear(row);
    for (i64 i = 0; i < task[kLength]; ++i) model.advance(codes[task[kStart] + i], row, row, totals, leave, true);
    if (own_lane() == 0) results[number] = totals.nats(leave);
  }
}

// MSV's cells lie along diagonals that wrap round the model, so a lane keeps its diagonals in
// registers, and only the scores move under them. This is the best segment on BAND of each lane's.
template <int BAND>
__device__ int best_in_band(const i8* __restrict__ scores, int period, const u8* __restrict__ letters, int length) {
  int cells[BAND] = {}, best = 0;
  for (int turn = 0; turn < length; turn += period) {
    const int steps = min(period, length - turn);
#pragma unroll 4
    for (int i = 0; i < steps; ++i) {
      const i8* row = scores + (letters[turn + i] * 2 * period + i);
#pragma unroll
      for (int k = 0; k < BAND; ++k) cells[k] = max(cells[k] + row[k * kWarp], 0), best = max(best, cells[k]);
    }
    // A byte has overflowed by now, and a sum that went on growing could overflow an int.
    if (best >= 255) break;
  }
  return best;
}

__device__ inline int best_segment(const i8* gapless, int period, const u8* letters, int length) {
  int best = 0, first = own_lane();
  for (; first + 7 * kWarp < period; first += 8 * kWarp)
    best = max(best, best_in_band<8>(gapless + first, period, letters, length));
  if (first + 3 * kWarp < period)
    best = max(best, best_in_band<4>(gapless + first, period, letters, length)), first += 4 * kWarp;
  if (first + kWarp < period)
    best = max(best, best_in_band<2>(gapless + first, period, letters, length)), first += 2 * kWarp;
  if (first < period) best = max(best, best_in_band<1>(gapless + first, period, letters, length));
  return team_max<kWarp>(best);
}

// The best chain of segments, of which each but the first costs `cost`.
__device__ inline int best_chain(const i8* gapless, int period, const u8* letters, int length, int cost, int overflow,
                                 int* cells) {
  int best = 0;
  for (int k = own_lane(); k < period; k += kWarp) cells[k] = 0;
  for (int i = 0; i < length && best < overflow; ++i) {
    const i8* row = gapless + (letters[i] * 2 * period + i % period);
    const int begin = max(best - cost, 0);
    for (int k = own_lane(); k < period; k += kWarp) best = max(best, cells[k] = max(cells[k], begin) + row[k]);
    best = team_max<kWarp>(best);
  }
  return best;
}

// The nats of a two-state HMM that switches between the background and the model's composition.
__device__ inline double bias(const double* composition, const u8* letters, int length, int nodes) {
  const double to_biased = 1.0 / (length + 1), to_plain = 1 / (nodes / 8.0 + 1);
  double plain = 0.999, biased = 0.001, nats = 0;
  for (int i = 0; i < length; ++i) {
    const double emitted = biased * composition[letters[i]];
    biased = plain * to_biased + emitted * (1 - to_plain);
    plain = plain * (1 - to_biased) + emitted * to_plain;
    if (plain > 1e100) plain *= 1e-100, biased *= 1e-100, nats += log(1e100);
  }
  return nats + log(plain + biased);
}

__device__ inline double viterbi(const Model<RoundedLogs>& model, const u8* letters, int length, int* row) {
  const int leave = int(rint(kViterbiUnits * log(3.0 / (length + 3)))), half = 500;
  int best = kImpossible;
  model.clear(row);
  for (int i = 0; i < length; ++i) {
    best = max(best, model.next_row(letters[i], row, row, max(best - half, kViterbiBase) + leave));
    if (best >= -1 - kImpossible) return infinity();
  }
  return (best - half + leave - kViterbiBase) / kViterbiUnits - kFlankNats;
}

__global__ void run_filters(const u8* codes, const i64* tasks, Longs<4> shape, int* scratch, const i8* gapless,
                            const double* composition, const int* moves, const int* odds, int period,
                            double msv_limit, double msv_alone, double viterbi_limit, bool corrects_bias, int nodes,
                            int best_score, float* results) {
  const i64 team = global_thread() / kWarp;
  if (team >= shape.at[kTeams]) return;
  const Model<RoundedLogs> model{moves, odds, int(shape.at[kSpan])};
  int* row = scratch + team * shape.at[kScratch];
  const int entry_and_exit = int(rint(kMsvUnits * log(nodes * (nodes + 1.0) / 2))) + 3;
  for (i64 number = team; number < shape.at[kTasks]; number += shape.at[kTeams]) {
    const u8* letters = codes + tasks[kTask * number + kStart];
    const int length = int(tasks[kTask * number + kLength]), leave = int(rint(kMsvUnits * log(length / 3.0 + 1)));
    const int cost = entry_and_exit + leave, overflow = min(cost + kMsvHeadroom - best_score, 255);
    int best = best_segment(gapless, period, letters, length);
    // Only then can a second segment add to the first.
    if (cost < best && best < overflow) best = best_chain(gapless, period, letters, length, cost, overflow, row);
    double nats = best < overflow ? (best - cost - leave) / kMsvUnits - kFlankNats : infinity();
    const double plain_null = length * log(length / (length + 1.0)) - log(length + 1.0);
    int passed = nats - plain_null >= msv_limit;
    const double null = plain_null + (passed && corrects_bias ? bias(composition, letters, length, nodes) : 0);
    if (passed && nats - null >= msv_limit) {
      const bool needs_viterbi = nats - null < msv_alone;
      if (needs_viterbi) nats = viterbi(model, letters, length, row);
      passed = 2 + (!needs_viterbi || nats - null >= viterbi_limit);
    }
    if (float* result = results + 3 * number; own_lane() == 0)
      result[0] = passed, result[1] = null, result[2] = nats - plain_null;
  }
}

__global__ void decode(const u8* codes, const i64* tasks, Longs<4> shape, float* scratch, const float* moves,
                       const float* odds, const float* mirrored_moves, const float* mirrored_odds,
                       const double* limits, float* posteriors, double* results) {
  const i64 team = global_thread() / kWarp;
  if (team >= shape.at[kTeams]) return;
  const Forward model{moves, odds, int(shape.at[kSpan])}, mirror{mirrored_moves, mirrored_odds, model.span};
  float* row = scratch + team * shape.at[kScratch];
  for (i64 number = team; number < shape.at[kTasks]; number += shape.at[kTeams]) {
    const i64 *task = tasks + kTask * number, length = task[kLength];
    float *forward = row + model.row_size(), *backward = forward + kRecord * (length + 1);
    const double nats = model.sweep(codes, task, 1, row, 0, forward, true);
    if (own_lane() == 0) results[number] = nats;
    if (nats <= limits[number]) continue;
    mirror.sweep(codes, task, -1, row, 0, backward, true);
    for (i64 i = own_lane(); i < length; i += kWarp) {
      // A hit begins or ends at this letter if one sweep ends it, and the other is outside.
      const float *before = forward + kRecord * i, *after = backward + kRecord * (length - 1 - i);
      float* posterior = posteriors + 2 * (task[kOffset] + i);
      const int next = kRecord + int(kEnded);
      posterior[0] = share(backward, length - i, length, before[kExponent]) / 2 * before[kOutside] * after[next];
      posterior[1] = share(forward, i + 1, length, after[kExponent]) / 2 * after[kOutside] * before[next];
    }
  }
}
