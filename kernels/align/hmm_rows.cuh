// Forward, Backward and Viterbi through a profile HMM, a row at a time and a target to a warp.
// gpustat/align/_kernels/hmm/tables.py explains the layout and the sums, and has these constants.
#include "common/reduce.cuh"

enum Move { kMM, kMI, kMD, kIM, kII, kDM, kDD, kEntry, kExit, kPrefix, kMoves };
enum State { kMatch, kInsert, kDelete, kFlank };
enum Field { kOutside, kEnded, kWithHit, kExponent, kRecord };
enum Column { kStart, kLength, kTargetLength, kOffset, kSlot, kCapacity, kTask };
enum Shape { kTasks, kTeams, kScratch, kSpan };  // A team's scratch, and the nodes of a lane.
constexpr int kRescaleBits = 30, kImpossible = -32768;
constexpr double kLog2 = 0.6931471805599453;

__device__ inline int own_lane() { return threadIdx.x % kWarp; }

template <typename T, bool VITERBI>
struct Odds {
  using Value = T;
  static constexpr bool kIsViterbi = VITERBI;
  static constexpr T kNothing = 0;
  __device__ static T times(T x, T y) { return x * y; }
  __device__ static T join(T x, T weight, T others) { return VITERBI ? max(x * weight, others) : x * weight + others; }
};

struct RoundedLogs {
  using Value = int;
  static constexpr bool kIsViterbi = true;
  static constexpr int kNothing = kImpossible;
  __device__ static int times(int x, int y) { return x + y; }
  __device__ static int join(int x, int weight, int others) { return max(x + weight, others); }
};

template <typename T>
__device__ T from_above(T value, int lanes, T nothing) {
  const T shifted = __shfl_up_sync(kWholeWarp, value, lanes);
  return own_lane() >= lanes ? shifted : nothing;
}

// A target's letters are shared among three flanks, or two if it can have only one hit.
__device__ inline double leaving_flank(const i64* task, bool is_multihit) {
  return (2.0 + is_multihit) / (task[kTargetLength] + 2 + is_multihit);
}

// The running totals after a row, which are to be multiplied by 2^exponent.
struct Totals {
  double outside = 1, ended = 0, with_hit = 0;
  int exponent = 0;

  __device__ double nats(double leave) const { return log(with_hit * leave) + exponent * kLog2; }
};

template <typename Sums>
struct Model {
  using T = typename Sums::Value;
  const T* __restrict__ moves;
  const T* __restrict__ odds;
  int span;

  __device__ int row_size() const { return (3 * span + 1) * kWarp; }
  __device__ static int cell(int k, int state, int lane = own_lane()) { return (3 * k + state) * kWarp + lane; }
  __device__ T move(int k, int kind, int lane = own_lane()) const { return moves[(kMoves * k + kind) * kWarp + lane]; }
  __device__ T emission(int letter, int k) const { return odds[(i64(letter) * span + k) * kWarp + own_lane()]; }

  __device__ void clear(T* row) const {
    for (int at = own_lane(); at < row_size(); at += kWarp) row[at] = Sums::kNothing;
  }

  // What this lane's node k passes on to the match state of the node after it.
  __device__ T leaving(const T* row, int k, T carry) const {
    const T deleted = Sums::join(carry, move(k, kPrefix), row[cell(k, kDelete)]);
    const T matched = Sums::times(row[cell(k, kMatch)], move(k, kMM));
    return Sums::join(deleted, move(k, kDM), Sums::join(row[cell(k, kInsert)], move(k, kIM), matched));
  }

  // Fills `row` from `old`, which may be the same, and returns the paths that end a hit in it.
  __device__ T next_row(int letter, const T* old, T* row, T begin) const {
    const T nothing = Sums::kNothing, carry = old[cell(span, 0)];
    T arriving = from_above(leaving(old, span - 1, carry), 1, nothing), deleted = nothing, ended = nothing;
    for (int k = 0; k < span; ++k) {
      const T matched = Sums::times(Sums::join(begin, move(k, kEntry), arriving), emission(letter, k));
      arriving = leaving(old, k, carry);
      const T extended = Sums::times(old[cell(k, kInsert)], move(k, kII));
      row[cell(k, kInsert)] = Sums::join(old[cell(k, kMatch)], move(k, kMI), extended);
      row[cell(k, kMatch)] = matched, row[cell(k, kDelete)] = deleted;
      ended = Sums::kIsViterbi ? max(ended, matched) : Sums::join(matched, move(k, kExit), ended);
      deleted = Sums::join(deleted, move(k, kDD), Sums::times(matched, move(k, kMD)));
    }
#pragma unroll
    for (int step = 0; step < 5; ++step)
      deleted = Sums::join(from_above(deleted, 1 << step, nothing), move(span, step), deleted);
    row[cell(span, 0)] = from_above(deleted, 1, nothing);
    return Sums::kIsViterbi ? team_max<kWarp>(ended) : team_sum<kWarp>(ended);
  }

  __device__ void advance(int letter, const T* old, T* row, Totals& totals, double leave, bool is_multihit) const {
    const double ended = next_row(letter, old, row, T(totals.outside * leave)), again = is_multihit ? ended / 2 : 0;
    const double outside = totals.outside * (1 - leave), with_hit = totals.with_hit * (1 - leave);
    totals.outside = Sums::kIsViterbi ? max(outside, again) : outside + again;
    totals.with_hit = Sums::kIsViterbi ? max(with_hit, again) : with_hit + (ended - again);
    totals.ended = ended;
    if (constexpr double kShrink = 1.0 / (1 << kRescaleBits); totals.with_hit * kShrink > 1) {
      for (int at = own_lane(); at < row_size(); at += kWarp) row[at] *= T(kShrink);
      totals.outside *= kShrink, totals.ended *= kShrink, totals.with_hit *= kShrink;
      totals.exponent += kRescaleBits;
    }
  }

  // Forward's nats of a task's letters, which a `step` of -1 reads from the end. It keeps the record
  // of every row, from row 0 before the letters, and with a stride their cells.
  __device__ double sweep(const u8* codes, const i64* task, int step, T* rows, i64 stride, float* records,
                          bool is_multihit) const {
    const i64 length = task[kLength], first = task[kStart] + (step > 0 ? 0 : length - 1);
    const double leave = leaving_flank(task, is_multihit);
    Totals totals;
    __syncwarp();  // Lanes may still be reading what the last task left.
    clear(rows);
    for (i64 i = 0;; ++i) {
      if (float* record = records + kRecord * i; own_lane() == 0) {
        record[kOutside] = totals.outside, record[kEnded] = totals.ended;
        record[kWithHit] = totals.with_hit, record[kExponent] = totals.exponent;
      }
      if (i == length) break;
      advance(codes[first + step * i], rows + i * stride, rows + (i + 1) * stride, totals, leave, is_multihit);
    }
    __syncwarp();
    return totals.nats(leave);
  }
};

using Forward = Model<Odds<float, false>>;

// What makes a probability of a product of odds: one from this row of a finished sweep, and one with
// this exponent from the opposite sweep.
__device__ inline double share(const float* records, i64 row, i64 last, double exponent) {
  exponent += records[kRecord * row + kExponent] - records[kRecord * last + kExponent];
  return ldexp(1.0 / records[kRecord * last + kWithHit], int(exponent));
}
