// Forward and Viterbi through a profile HMM, a target to a warp. Each lane owns `span` consecutive
// nodes; deletions that run from one lane's into the next are found by a prefix scan.
// gpustat/align/_kernels/hmm_plan.py explains the sums.
#include "common/reduce.cuh"

enum Move { kMM, kMI, kMD, kIM, kII, kDM, kDD, kEntry };
enum State { kMatch, kInsert, kDelete };

template <bool VITERBI>
__device__ double join(double x, double y) { return VITERBI ? max(x, y) : x + y; }

// Arrays are indexed by kind, then by a lane's node, and last by lane.
template <typename Code, bool VITERBI>
__global__ void hmm_odds(const Code* codes, const i64* starts, const i64* targets, i64 count,
                         const double* __restrict__ emissions, const double* __restrict__ moves, int span,
                         double rescale, double* __restrict__ states, double* results) {
  const i64 number = global_thread() / kWarp;
  if (number >= count) return;
  const int lane = threadIdx.x % kWarp;
  const auto at = [=](int kind, int k) { return (i64(kind) * span + k) * kWarp + lane; };
  const auto from_above = [=](double value, int lanes) {
    const double shifted = __shfl_up_sync(kWholeWarp, value, lanes);
    return lane >= lanes ? shifted : 0;
  };
  double* state = states + number * 3 * span * kWarp;
  const auto leaving = [=](int k) {
    const double matched = state[at(kMatch, k)] * moves[at(kMM, k)];
    const double inserted = state[at(kInsert, k)] * moves[at(kIM, k)];
    return join<VITERBI>(join<VITERBI>(matched, inserted), state[at(kDelete, k)] * moves[at(kDM, k)]);
  };

  const i64 start = starts[targets[number]], length = starts[targets[number] + 1] - start;
  const double leave = 3.0 / (length + 3), per_letter = (length + 3.0) / length;
  double outside = 1, with_hit = 0, rescalings = 0, all_deleted = 1;
  for (int k = 0; k < 3 * span; ++k) state[at(0, k)] = 0;
  for (int k = 0; k < span; ++k) all_deleted *= moves[at(kDD, k)];

  for (i64 j = 0; j < length; ++j) {
    const int letter = codes[start + j];
    double arriving = from_above(leaving(span - 1), 1), deleted = 0, ended = 0;
    for (int k = 0; k < span; ++k) {
      const double entering = join<VITERBI>(outside * leave * moves[at(kEntry, k)], arriving);
      const double matched = entering * emissions[at(letter, k)] * per_letter;
      arriving = leaving(k);
      state[at(kInsert, k)] = per_letter * join<VITERBI>(state[at(kMatch, k)] * moves[at(kMI, k)],
                                                      state[at(kInsert, k)] * moves[at(kII, k)]);
      state[at(kMatch, k)] = matched;
      deleted = join<VITERBI>(deleted * moves[at(kDD, k)], matched * moves[at(kMD, k)]);
    }
    double through = all_deleted;
    for (int lanes = 1; lanes < kWarp; lanes *= 2) {
      deleted = join<VITERBI>(deleted, through * from_above(deleted, lanes));
      through *= from_above(through, lanes);
    }
    deleted = from_above(deleted, 1);
    for (int k = 0; k < span; ++k) {
      const double matched = state[at(kMatch, k)];
      state[at(kDelete, k)] = deleted;
      ended = join<VITERBI>(ended, join<VITERBI>(matched, deleted));
      deleted = join<VITERBI>(deleted * moves[at(kDD, k)], matched * moves[at(kMD, k)]);
    }
    ended = VITERBI ? team_max<kWarp>(ended) : team_sum<kWarp>(ended);
    outside = join<VITERBI>(outside, ended / 2), with_hit = join<VITERBI>(with_hit, ended / 2);
    if (outside > rescale) {
      outside /= rescale, with_hit /= rescale, ++rescalings;
      for (int k = 0; k < 3 * span; ++k) state[at(0, k)] /= rescale;
    }
  }
  if (lane == 0) results[2 * number] = with_hit, results[2 * number + 1] = rescalings;
}
