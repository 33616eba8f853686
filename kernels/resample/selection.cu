// A few quantiles of each row, without sorting it. NaN is left out.
// `levels` and `quantiles` are (kinds, rows, ends).
#include "common/reduce.cuh"
#include "resample/description.cuh"

// Keys are in the order of their values, with NaN last, and none is 0 or all ones.
__device__ inline u64 key_of(double value) {
  const i64 bits = isnan(value) ? 0x7ff8000000000000LL : __double_as_longlong(value);
  return bits < 0 ? ~bits : bits | 1ULL << 63;
}

__device__ inline double value_of(u64 key) {
  return __longlong_as_double(key >> 63 ? key ^ 1ULL << 63 : ~key);
}

// Equal bins across the bulk of a row, and a last one for NaN. A poor span costs time only.
template <int BINS>
struct Bins {
  double start, scale;

  __device__ Bins(const Description& row, double span)
      : start(row.middle - span * row.width / 2), scale(BINS / (span * row.width)) {
    if (!isfinite(scale)) scale = 0;
  }

  __device__ int of(double value) const {
    const float position = fmaxf(float((value - start) * scale), 0.0f);  // 0 for NaN.
    return isnan(value) ? BINS - 1 : value == infinity() ? BINS - 2 : fminf(position, BINS - 2);
  }
};

// A quantile lies the share `weight` of the way from the value of this rank to the next.
struct Position {
  u32 rank;
  double weight;

  __device__ Position(double level, const Description& row) {
    const double exact = fmin(fmax(level, 0.0), 1.0) * fmax(row.present - 1, 0.0);
    rank = exact, weight = exact - rank;
  }

  __device__ double between(u64 low_key, u64 high_key) const {
    const double low = value_of(low_key);
    return isinf(low) || weight == 0 ? low : low + weight * (value_of(high_key) - low);
  }
};

// Quickselect by a warp, which moves nothing. Pivots are tried in a scrambled order.
__device__ inline u64 select_key(const u64* keys, int size, int rank) {
  constexpr int kPrime = 1000003;
  u64 low = 0, high = ~0ULL;
  for (int at = 0, stride = kPrime % size;; at += at + stride < size ? stride : stride - size) {
    const u64 pivot = keys[at];
    if (pivot <= low || pivot >= high) continue;
    int both = 0;  // How many keys are below the pivot and, 16 bits up, how many are not above it.
    for (int i = threadIdx.x % kWarp; i < size; i += kWarp)
      both += (keys[i] < pivot) + ((keys[i] <= pivot) << 16);
    both = team_sum<kWarp>(both);
    if (rank < (both & 0xffff)) high = pivot;
    else if (rank >= both >> 16) low = pivot;
    else return pivot;
  }
}

// The counts of 4 * THREADS bins in shared memory, which then become their starts.
template <int THREADS>
struct Histogram {
  static constexpr int kBins = 4 * THREADS, kWarps = THREADS / kWarp;
  uint4 of_thread[THREADS + 1];
  u32 warp_totals[kWarps];

  __device__ u32& operator[](int bin) { return reinterpret_cast<u32*>(of_thread)[bin]; }

  __device__ void clear() { of_thread[threadIdx.x] = make_uint4(0, 0, 0, 0); }

  __device__ void accumulate() {
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    __syncthreads();
    const uint4 counts = of_thread[threadIdx.x];
    const u32 total = counts.x + counts.y + counts.z + counts.w;
    u32 through = total;
#pragma unroll
    for (int apart = 1; apart < kWarp; apart *= 2) {
      const u32 lower = __shfl_up_sync(kWholeWarp, through, apart);
      if (lane >= apart) through += lower;
    }
    if (lane == kWarp - 1) warp_totals[warp] = through;
    __syncthreads();
#pragma unroll
    for (int w = 0; w < kWarps; ++w) through += w < warp ? warp_totals[w] : 0;
    const u32 before = through - total;
    of_thread[threadIdx.x] =
        make_uint4(before, before + counts.x, before + counts.x + counts.y, through - counts.w);
    if (threadIdx.x == THREADS - 1) (*this)[kBins] = through;
    __syncthreads();
  }

  // The last bin that starts at or before the rank, by a warp's 32-way search.
  __device__ int find(u32 rank) {
    const int lane = threadIdx.x % kWarp;
    int bin = 0;
#pragma unroll
    for (int run = kBins; run > 1;) {
      const int step = run > kWarp ? run / kWarp : 1;
      const bool is_before = lane * step < run && (*this)[bin + lane * step] <= rank;
      bin += (__popc(__ballot_sync(kWholeWarp, is_before)) - 1) * step, run = step;
    }
    return bin;
  }
};

// A block takes a row of at most THREADS * HELD values, and puts it in the order of its bins.
// Then a warp selects within the bin that holds its rank.
template <int THREADS, int HELD>
__global__ void __launch_bounds__(THREADS)
    short_quantiles(const double* __restrict__ values, int size,
                    const double* __restrict__ descriptions, double span,
                    const double* __restrict__ levels, int kinds, int ends,
                    double* __restrict__ quantiles) {
  __shared__ u64 keys[THREADS * HELD];
  __shared__ Histogram<THREADS> starts;
  const double* row = values + i64(blockIdx.x) * size;
  const Description& description = reinterpret_cast<const Description*>(descriptions)[blockIdx.x];
  const Bins<4 * THREADS> bins(description, span);

  double held[HELD];
#pragma unroll
  for (int i = 0; i < HELD; ++i) held[i] = row[min(i * THREADS + int(threadIdx.x), size - 1)];
  starts.clear();
  __syncthreads();

  u32 positions[HELD];  // A value's bin, and above it its position in the bin.
#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    if (i * THREADS + threadIdx.x >= size) break;
    const int bin = bins.of(held[i]);
    positions[i] = bin | atomicAdd(&starts[bin], 1u) << 16;
  }
  starts.accumulate();
#pragma unroll
  for (int i = 0; i < HELD; ++i)
    if (i * THREADS + threadIdx.x < size)
      keys[starts[positions[i] & 0xffff] + (positions[i] >> 16)] = key_of(held[i]);
  __syncthreads();

  const auto select = [&](u32 rank) {
    const int bin = starts.find(rank), start = starts[bin];
    return select_key(keys + start, starts[bin + 1] - start, rank - start);
  };
  for (int which = threadIdx.x / kWarp; which < kinds * ends; which += THREADS / kWarp) {
    const i64 at = (i64(which / ends) * gridDim.x + blockIdx.x) * ends + which % ends;
    const Position position(levels[at], description);
    const u64 low = select(position.rank);
    const u64 high = position.weight > 0 ? select(position.rank + 1) : low;
    if (threadIdx.x % kWarp == 0) quantiles[at] = position.between(low, high);
  }
}

// A block finds one quantile of a row of any length. It narrows the values that are candidates to
// one bin, and then by the bits of their keys, until they fit shared memory or are all equal.
template <int THREADS, int CAPACITY>
__global__ void __launch_bounds__(THREADS)
    long_quantiles(const double* __restrict__ values, i64 size,
                   const double* __restrict__ descriptions, double span,
                   const double* __restrict__ levels, i64 rows, int ends,
                   double* __restrict__ quantiles) {
  __shared__ u64 keys[CAPACITY], inverted_lowest, highest, inverted_next;
  __shared__ u32 collected;
  __shared__ Histogram<THREADS> starts;
  const i64 number = blockIdx.x / ends % rows;
  const Description& description = reinterpret_cast<const Description*>(descriptions)[number];
  const Bins<4 * THREADS> bins(description, span);
  const Position position(levels[blockIdx.x], description);
  const auto for_each_value = [&](auto visit) {
    constexpr int kAhead = 8;  // Loads in flight, since one multiprocessor reads the whole row.
    for (i64 first = threadIdx.x; first < size; first += kAhead * THREADS) {
      double held[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i)
        held[i] = values[number * size + min(first + i * THREADS, size - 1)];
#pragma unroll
      for (int i = 0; i < kAhead; ++i)
        if (first + i * THREADS < size) visit(bins.of(held[i]), key_of(held[i]));
    }
  };

  starts.clear();
  if (threadIdx.x == 0) inverted_lowest = highest = inverted_next = collected = 0;
  __syncthreads();
  for_each_value([&](int bin, u64) { atomicAdd(&starts[bin], 1u); });
  starts.accumulate();
  const int chosen = starts.find(position.rank);
  u32 rank = position.rank - starts[chosen], candidates = starts[chosen + 1] - starts[chosen];

  u64 low = 0, high = ~0ULL;
  if (candidates > CAPACITY) {
    u64 least = ~0ULL, most = 0;
    for_each_value([&](int bin, u64 key) {
      if (bin == chosen) least = min(least, key), most = max(most, key);
    });
    atomicMax(&inverted_lowest, ~least), atomicMax(&highest, most);
    __syncthreads();
    low = ~inverted_lowest, high = highest;
  }
  while (candidates > CAPACITY && low < high) {
    int shift = 0;
    while ((high - low) >> shift >= starts.kBins) ++shift;
    __syncthreads();
    starts.clear();
    __syncthreads();
    for_each_value([&](int bin, u64 key) {
      if (bin == chosen && key >= low && key <= high) atomicAdd(&starts[(key - low) >> shift], 1u);
    });
    starts.accumulate();
    const int bin = starts.find(rank);
    rank -= starts[bin], candidates = starts[bin + 1] - starts[bin];
    low += u64(bin) << shift, high = low + min(high - low, (1ULL << shift) - 1);
  }

  u64 next = ~0ULL;  // The least key above all the candidates.
  for_each_value([&](int bin, u64 key) {
    if (bin > chosen || (bin == chosen && key > high)) next = min(next, key);
    else if (bin == chosen && key >= low && low < high) keys[atomicAdd(&collected, 1u)] = key;
  });
  atomicMax(&inverted_next, ~next);
  __syncthreads();
  if (threadIdx.x >= kWarp) return;
  const auto select = [&](u32 wanted) {
    if (wanted >= candidates) return ~inverted_next;
    return low == high ? low : select_key(keys, candidates, wanted);
  };
  const u64 below = select(rank), above = select(rank + 1);
  if (threadIdx.x == 0) quantiles[blockIdx.x] = position.between(below, above);
}
