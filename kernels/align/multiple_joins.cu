// Aligns two groups of aligned sequences. The twin, gpustat/align/_kernels/multiple/cpu/joins.py,
// explains the scores. They are integers, so the order of the atomic additions does not matter.
//
// A block takes one join. Its threads hold neighbouring columns of a row.
#include "align/multiple.cuh"

constexpr int kMaxThreads = 512, kNever = -(1 << 30), kLogShift = 15, kLogOfEvenOdds = (127 + 20) * 256;
constexpr int kFreeExcess = kWhole / 4;
enum Move { kGapUp = 1, kSkipUp = 2, kGapLeft = 4, kSkipLeft = 8, kOpensUp = 16, kOpensLeft = 32 };

struct Side {
  i64 first, stop, width, weight, lead;
};

struct Groups {
  const u8* codes;
  const i64 *starts, *order;
  const int* weights;
  int* columns;

  // Calls `visit(sequence, letter)` for each letter of a side, with a warp to a sequence.
  template <typename Visit>
  __device__ void each_letter(const Side& side, Visit visit) const {
    for (i64 leaf = side.first + threadIdx.x / kWarp; leaf < side.stop; leaf += blockDim.x / kWarp) {
      const i64 sequence = order[leaf];
      for (i64 letter = starts[sequence] + threadIdx.x % kWarp; letter < starts[sequence + 1]; letter += kWarp)
        visit(sequence, letter);
    }
  }
};

// Rows by column: each code's share of the letters, the occupancy, and whether a gap after it is inside.
struct Profile {
  int *shares, *occupancy, *inside, *places, size;

  __device__ Profile(int* memory, const Side& side, int codes) : shares(memory), size(side.width + 1) {
    occupancy = shares + codes * size, inside = occupancy + size, places = inside + size;
  }

  __device__ void fill(const Groups& groups, const Side& side, int codes) const {
    groups.each_letter(side, [&](i64 sequence, i64 letter) {
      const int weight = groups.weights[sequence], j = groups.columns[letter];
      atomicAdd(shares + groups.codes[letter] * size + j, weight);
      if (letter == groups.starts[sequence]) atomicAdd(occupancy + j, weight);
      if (letter == groups.starts[sequence + 1] - 1) atomicAdd(inside + j, weight);
    });
    __syncthreads();
    // From the weights that start and end at each column, find the weight that spans it.
    running_sums(
        size, [&](int j) { return occupancy[j] - inside[j]; },
        [&](int j, int going_on) { occupancy[j] = going_on + inside[j], inside[j] = going_on > 0; });
    __syncthreads();
    for (int j = 1 + threadIdx.x; j < size; j += blockDim.x) {
      i64 total = 0;
      for (int code = 0; code < codes; ++code) total += shares[code * size + j];
      for (int code = 0; code < codes; ++code)
        if (const i64 count = shares[code * size + j]) shares[code * size + j] = count * kWhole / total;
      occupancy[j] = total * kWhole / occupancy[j];
    }
    __syncthreads();
  }

  // The first warp calls `keep(j, sum)` with the sum of `term` up to each j.
  template <typename Term, typename Keep>
  __device__ static void running_sums(int size, Term term, Keep keep) {
    if (threadIdx.x >= kWarp) return;
    for (int j = threadIdx.x, carried = 0; j - int(threadIdx.x) < size; j += kWarp) {
      int sum = j < size ? term(j) : 0;
      for (int by = 1; by < kWarp; by *= 2) {
        const int earlier = __shfl_up_sync(kWholeWarp, sum, by);
        if (threadIdx.x >= by) sum += earlier;
      }
      if (j < size) keep(j, carried + sum);
      carried += __shfl_sync(kWholeWarp, sum, kWarp - 1);
    }
  }
};

// Two running maxima over the block's threads, which `carried` continues from call to call.
// Calls alternate their `turn`, so that one barrier is enough.
__device__ inline int2 running_max(int2 value, int2& carried, int turn) {
  __shared__ int2 of_warp[2][kMaxThreads / kWarp];
#pragma unroll
  for (int by = 1; by < kWarp; by *= 2)
    value = {max(value.x, __shfl_up_sync(kWholeWarp, value.x, by)),
             max(value.y, __shfl_up_sync(kWholeWarp, value.y, by))};
  if (threadIdx.x % kWarp == kWarp - 1) of_warp[turn][threadIdx.x / kWarp] = value;
  __syncthreads();
  for (int warp = 0; warp < blockDim.x / kWarp; ++warp) {
    if (warp == threadIdx.x / kWarp) value = {max(value.x, carried.x), max(value.y, carried.y)};
    carried = {max(carried.x, of_warp[turn][warp].x), max(carried.y, of_warp[turn][warp].y)};
  }
  return value;
}

// Gives each column of either group its distance from the path's end, and returns its length.
__device__ inline int trace(const int* moves, i64 pitch, const Profile& first, const Profile& second) {
  int i = first.size - 1, j = second.size - 1, length = 0;
  for (int gap = 0, allowed = -1; i || j; ++length) {
    const int move = gap ? gap : moves[i * pitch + j] & allowed;
    const bool is_left = move & (kSkipLeft | kGapLeft), is_up = !is_left && move & (kSkipUp | kGapUp);
    gap = 0, allowed = -1;
    if (is_left && !(move & kSkipLeft)) {
      gap = moves[i * pitch + j - 1] & kOpensLeft ? 0 : kGapLeft;
      allowed = kGapUp | kSkipUp;  // A gap starts from what reached its cell from above.
    } else if (is_up && !(move & kSkipUp)) {
      gap = moves[i * pitch + j] & kOpensUp ? 0 : kGapUp;
    }
    if (!is_left) first.places[i--] = length;
    if (!is_up) second.places[j--] = length;
  }
  return length;
}

__device__ inline int moved(int link, const int* places, int width, int share) {
  const int probability = (link >> kColumnBits) * share + kWhole / 2 >> kShareBits;
  return probability ? probability << kColumnBits | width - places[link & kColumnMask] : 0;
}

// Join b owns `scratch` from `offsets[b]`.
__global__ void __launch_bounds__(kMaxThreads)
join_groups(const u8* letter_codes, const i64* starts, const i64* order, const int* weights, int* columns, int* links,
            i64 letters, const i64* sides, const i64* offsets, int codes, const int* pair_odds, int gap_open,
            int gap_extend, int gap_column, int full_support, int* scratch, i64* widths) {
  const Groups groups{letter_codes, starts, order, weights, columns};
  const Side* both_sides = reinterpret_cast<const Side*>(sides) + 2 * i64(blockIdx.x);
  const Side &one = both_sides[0], &other = both_sides[1];
  const Profile first(scratch + offsets[blockIdx.x], one, codes), second(first.places + first.size, other, codes);
  const int stride = second.size, skip = gap_open + gap_extend;
  int *odds = second.places + stride, *extended = odds + codes * stride, *skipped = extended + stride;
  int *gaps = skipped + stride, *rows = gaps + stride, *support = rows + 2 * stride;
  int* end = support + (letters ? i64(first.size) * stride : 0);
  int* moves = support;  // A cell's move replaces its support. With anchors, the band is the whole matrix.
  for (int* at = first.shares + threadIdx.x; at < end; at += blockDim.x) *at = at >= gaps && at < support ? kNever : 0;
  __syncthreads();
  first.fill(groups, one, codes), second.fill(groups, other, codes);

  const int *first_links = links + order[one.first] * kLinks * letters;
  const int *second_links = links + order[other.first] * kLinks * letters;
  for (i64 letter = threadIdx.x; letter < letters; letter += blockDim.x)
    for (int rank = 0; rank < kLinks * kLinks; ++rank) {
      const int a = first_links[rank / kLinks * letters + letter], b = second_links[rank % kLinks * letters + letter];
      if (const int product = (a >> kColumnBits) * (b >> kColumnBits) >> kShareBits)
        atomicAdd(support + i64(a & kColumnMask) * stride + (b & kColumnMask), product);
    }
  for (int at = threadIdx.x; at < codes * stride; at += blockDim.x) {
    int sum = 0;
    for (int code = 0; code < codes; ++code)
      sum += pair_odds[code * codes + at / stride] * second.shares[code * stride + at % stride];
    odds[at] = sum >> kShareBits;
  }
  for (int is_skip = 0; is_skip < 2; ++is_skip)
    Profile::running_sums(
        stride, [&](int j) { return (is_skip ? skip : gap_extend) * second.occupancy[j] >> kShareBits; },
        [&](int j, int sum) { (is_skip ? skipped : extended)[j] = sum; });
  if (threadIdx.x == 0) gaps[0] = 0;  // Every path starts here.

  const int behind = one.lead, ahead = other.lead;
  const i64 pitch = min(stride, behind + ahead + 1);  // Cell (i, j) is at i * pitch + j.
  for (int i = 0, turn = 0; i < first.size; ++i) {
    __syncthreads();
    const int* above = rows + i % 2 * stride;
    const int share = first.occupancy[i], is_inside = first.inside[i], stop = min(i + ahead + 1, stride);
    int2 carried = {kNever, kNever};
    for (int j = max(i - behind, 0) + threadIdx.x; j - int(threadIdx.x) < stop; j += blockDim.x, turn ^= 1) {
      int best = kNever, move = 0, extensions = 0, skips = 0;
      const auto consider = [&](int score, Move bit) {
        if (score > best) best = score, move |= bit;
      };
      if (j < stop) {
        int sum = 0;
        for (int code = 0; code < codes; ++code)
          if (const int of_code = first.shares[code * first.size + i]) sum += of_code * odds[code * stride + j];
        const int shares = second.occupancy[j], both = shares * share >> kShareBits;
        int match = (int(__float_as_uint(sum) >> kLogShift) - kLogOfEvenOdds) * both;
        match -= max(max(shares - share, share - shares) - kFreeExcess, 0) * gap_column;
        if (letters) match += support[i64(i) * stride + j] * full_support;
        best = (match >> kShareBits) + (j ? above[j - 1] : kNever);
        const int opened = above[j] - second.inside[j] * gap_open;
        if (opened > gaps[j]) move = kOpensUp;
        gaps[j] = max(opened, gaps[j]) - second.inside[j] * (gap_extend * share >> kShareBits);
        consider(gaps[j], kGapUp), consider(above[j] - (skip * share >> kShareBits), kSkipUp);
        extensions = is_inside * extended[j], skips = skipped[j];
      }
      const int2 left = running_max({best + extensions, best + skips}, carried, turn);
      if (j >= stop) continue;
      if (left.x == best + extensions) move |= kOpensLeft;
      consider(left.x - extensions - is_inside * gap_open, kGapLeft), consider(left.y - skips, kSkipLeft);
      rows[(i + 1) % 2 * stride + j] = best, moves[i * pitch + j] = move;
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) widths[blockIdx.x] = trace(moves, pitch, first, second);
  __syncthreads();

  const int width = widths[blockIdx.x], share = one.weight * kWhole / (one.weight + other.weight);
  groups.each_letter(one, [&](i64, i64 letter) { columns[letter] = width - first.places[columns[letter]]; });
  groups.each_letter(other, [&](i64, i64 letter) { columns[letter] = width - second.places[columns[letter]]; });
  int* merged = links + order[min(one.first, other.first)] * kLinks * letters;
  for (i64 letter = threadIdx.x; letter < letters; letter += blockDim.x) {
    BestLinks best;
    int others[kLinks];
#pragma unroll
    for (int rank = 0; rank < kLinks; ++rank)
      others[rank] = moved(second_links[rank * letters + letter], second.places, width, kWhole - share);
    for (int rank = 0; rank < kLinks; ++rank) {
      int link = moved(first_links[rank * letters + letter], first.places, width, share);
#pragma unroll
      for (int k = 0; k < kLinks; ++k)
        if (((link ^ others[k]) & kColumnMask) == 0) link += others[k] & ~kColumnMask, others[k] = 0;
      best.insert(link);
    }
#pragma unroll
    for (int rank = 0; rank < kLinks; ++rank) best.insert(others[rank]);
#pragma unroll
    for (int rank = 0; rank < kLinks; ++rank) merged[rank * letters + letter] = best.at[rank];
  }
}
