// Both products with calls packed at two bits, from one layout: a row of `length` words a marker.
//
// The 8 digits of a column (see digits.cu) fill the n = 8 side of mma.m16n8k32, and a shift and a
// mask turn the codes into its other operand. The grid is (tiles of results, slices of the summed
// axis, panels of columns). A slice must have fewer than 2^18 terms, since each is up to 2^13.
#include "common/tensor_cores.cuh"

constexpr int kMissing = 1, kHomozygous = 2;  // The kind 0 is copies - 1.
constexpr int kChunk = 16;                    // The bytes of one copy, and of a row of ldmatrix.

// The code number `place` of each byte of `codes`, as a signed byte: 64 times its reading.
// Codes are 00 for one copy, 01 for two, 11 for none and 10 for a missing call.
__device__ inline u32 read_codes(u32 codes, int kind, int place) {
  constexpr u32 kLowBits = 0x55555555;
  const u32 reading = kind == kMissing      ? codes >> 1 & ~codes & kLowBits
                      : kind == kHomozygous ? codes & kLowBits
                                            : codes & (codes << 1 | kLowBits);
  return reading << (6 - 2 * place) & 0xc0c0c0c0;
}

__device__ inline void multiply_add(int (&sums)[4], const u32 (&codes)[4], int kind, int place,
                                    uint2 digits) {
  auto read = [&](int i) { return read_codes(codes[i], kind, place); };
  ptx::multiply_add(sums, make_uint4(read(0), read(1), read(2), read(3)), digits);
}

// A lane has the sums of two neighbouring digits. The quad adds all eight to one result's pair.
__device__ inline void add_to_pair(i64* pair, bool wanted, int lower, int upper) {
  const int next_lower = __shfl_down_sync(kWholeWarp, lower, 1);
  const int next_upper = __shfl_down_sync(kWholeWarp, upper, 1);
  if (!wanted || threadIdx.x % 2) return;
  const i64 two = lower / 64 + i64(upper) * 4, next = next_lower / 64 + i64(next_upper) * 4;
  atomicAdd(reinterpret_cast<u64*>(pair) + threadIdx.x % 4 / 2, u64(two + next * 65536));
}

// Where a tile starts.
struct Corner { int row, chunk; };

// A ring of STAGES stages in dynamic shared memory. Each holds a tile of ROWS markers by CHUNKS
// chunks, and then the FRAGMENTS (of 32 lanes by 8 bytes) of the digits that go with it.
template <int THREADS, int STAGES, int ROWS, int CHUNKS, int FRAGMENTS, bool READ_AHEAD>
struct Ring {
  static constexpr int kTileBytes = ROWS * CHUNKS * kChunk, kDigitChunks = FRAGMENTS * 16;
  static constexpr int kStageBytes = kTileBytes + kDigitChunks * kChunk;
  static_assert(THREADS % CHUNKS == 0 && ROWS * CHUNKS % THREADS == 0);
  const uint4 *words, *digits;
  int markers, chunks_a_row, steps;

  __device__ Ring(const u64* all_words, int markers, int length, const u64* all_digits, int steps)
      : words(reinterpret_cast<const uint4*>(all_words)),
        digits(reinterpret_cast<const uint4*>(all_digits) + i64(blockIdx.z) * steps * kDigitChunks),
        markers(markers), chunks_a_row(length / 2), steps(steps) {}

  // Chunks change places within a row, so that 8 rows of one column lie in different banks.
  __device__ static u32 offset(u32 row, u32 chunk) {
    return (row * CHUNKS + (chunk ^ (CHUNKS < 8 ? row / 2 % 4 : row % 8))) * kChunk;
  }

  // Beyond the matrix it repeats the edge, whose digits are 0 or whose results are dropped.
  __device__ void fetch(u32 stage, int step, Corner corner) const {
    const u32 chunk = threadIdx.x % CHUNKS;
    const uint4* column = words + min(corner.chunk + int(chunk), chunks_a_row - 1);
#pragma unroll
    for (int i = 0; i < ROWS * CHUNKS; i += THREADS) {
      const u32 row = threadIdx.x / CHUNKS + i / CHUNKS;
      const i64 marker = min(corner.row + int(row), markers - 1);
      ptx::copy_async<READ_AHEAD>(stage + offset(row, chunk), column + marker * chunks_a_row);
    }
#pragma unroll
    for (int i = 0; i < kDigitChunks; i += THREADS)
      if (kDigitChunks % THREADS == 0 || i + threadIdx.x < kDigitChunks)
        ptx::copy_async<false>(stage + kTileBytes + (i + threadIdx.x) * kChunk,
                               digits + i64(step) * kDigitChunks + i + threadIdx.x);
  }

  // Calls use(tile's address, lane's digits) for each step of this block's slice.
  template <typename CornerOf, typename Use>
  __device__ void run(CornerOf corner_of, Use use) const {
    extern __shared__ __align__(128) u8 memory[];
    const u32 start = ptx::shared_address(memory);
    const int first = i64(steps) * blockIdx.y / gridDim.y;
    const int count = i64(steps) * (blockIdx.y + 1) / gridDim.y - first;
    auto request = [&](int i) {
      if (i < count) fetch(start + i % STAGES * kStageBytes, first + i, corner_of(first + i));
      ptx::commit_copies();
    };
    for (int i = 0; i < STAGES - 1; ++i) request(i);
    for (int i = 0; i < count; ++i) {
      ptx::wait_for_copies<STAGES - 2>();
      __syncthreads();  // Stage i has arrived, and all are done with stage i - 1.
      request(i + STAGES - 1);
      const int stage = i % STAGES * kStageBytes;
      use(start + stage,
          reinterpret_cast<const uint2*>(memory + stage + kTileBytes) + threadIdx.x % kWarp);
    }
  }
};

// For each marker, the sum over animals. A warp takes 16 * TILES markers, and a step 64 * CHUNKS
// animals. With GAPS, the same pass gives VECTORS more columns: the sums over the missing calls.
template <int VECTORS, int KIND, bool GAPS, int WARPS, int TILES, int CHUNKS, int STAGES>
__global__ void __launch_bounds__(WARPS * kWarp)
    over_animals(const u64* __restrict__ words, int markers, int length,
                 const u64* __restrict__ digits, int steps, i64* __restrict__ sums) {
  constexpr int kRows = WARPS * TILES * 16, kColumns = VECTORS * (1 + GAPS);
  using Tiles = Ring<WARPS * kWarp, STAGES, kRows, CHUNKS, 2 * CHUNKS * VECTORS, true>;
  const u32 lane = threadIdx.x % kWarp, first_row = threadIdx.x / kWarp * TILES * 16;
  int totals[TILES][kColumns][4] = {};
  auto corner = [](int step) { return Corner{int(blockIdx.x * kRows), step * CHUNKS}; };
  Tiles(words, markers, length, digits, steps).run(corner, [&](u32 tile, const uint2* fragments) {
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
      u32 codes[TILES][4];
#pragma unroll
      for (int t = 0; t < TILES; ++t)
        ptx::load_matrices<false>(
            codes[t], tile + Tiles::offset(first_row + lane % 16, chunk + lane / 16) +
                          t * 16 * CHUNKS * kChunk);
#pragma unroll
      for (int place = 0; place < 4; ++place)
#pragma unroll
        for (int v = 0; v < VECTORS; ++v) {
          const uint2 fragment = fragments[((2 * chunk + place) * VECTORS + v) * kWarp];
#pragma unroll
          for (int t = 0; t < TILES; ++t) {
            multiply_add(totals[t][v], codes[t], KIND, place, fragment);
            if constexpr (GAPS)
              multiply_add(totals[t][VECTORS + v], codes[t], kMissing, place, fragment);
          }
        }
    }
  });
  sums += 2 * i64(blockIdx.z) * markers * kColumns;
#pragma unroll
  for (int i = 0; i < 2 * TILES; ++i) {
    const i64 marker = blockIdx.x * kRows + first_row + 8 * i + lane / 4;
#pragma unroll
    for (int c = 0; c < kColumns; ++c)
      add_to_pair(sums + 2 * (marker * kColumns + c), marker < markers,
                  totals[i / 2][c][i % 2 * 2], totals[i / 2][c][i % 2 * 2 + 1]);
  }
}

// For each animal, the sum over markers. A warp takes 64 * TILES animals, and a step ROWS markers.
// With GAPS, the digits have VECTORS more columns, which are added where a call is missing.
template <int VECTORS, int KIND, bool GAPS, int WARPS, int TILES, int ROWS, int STAGES>
__global__ void __launch_bounds__(WARPS * kWarp)
    over_markers(const u64* __restrict__ words, int markers, int length,
                 const u64* __restrict__ digits, int steps, i64* __restrict__ sums, i64 animals) {
  constexpr int kChunks = WARPS * TILES, kColumns = VECTORS * (1 + GAPS);
  using Tiles = Ring<WARPS * kWarp, STAGES, ROWS, kChunks, ROWS / 32 * kColumns, false>;
  const u32 lane = threadIdx.x % kWarp, first_chunk = threadIdx.x / kWarp * TILES;
  int totals[TILES][4][VECTORS][4] = {};
  auto corner = [](int step) { return Corner{step * ROWS, int(blockIdx.x * kChunks)}; };
  Tiles(words, markers, length, digits, steps).run(corner, [&](u32 tile, const uint2* fragments) {
#pragma unroll
    for (int group = 0; group < ROWS / 32; ++group) {
      // The transposing load gives a lane 2 bytes (8 animals) of each of 8 markers. Sorted by
      // byte, a register has the same 4 animals at 4 markers.
      u32 codes[TILES][4];
#pragma unroll
      for (int t = 0; t < TILES; ++t) {
        u32 pairs[4];
        ptx::load_matrices<true>(
            pairs, tile + Tiles::offset(lane, first_chunk + t) + group * 32 * kChunks * kChunk);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          codes[t][i] = __byte_perm(pairs[i & 2], pairs[i | 1], i % 2 ? 0x7531 : 0x6420);
      }
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        const uint2 fragment = fragments[(group * kColumns + c) * kWarp];
#pragma unroll
        for (int t = 0; t < TILES; ++t)
#pragma unroll
          for (int place = 0; place < 4; ++place)
            multiply_add(totals[t][place][c % VECTORS], codes[t], c < VECTORS ? KIND : kMissing,
                         place, fragment);
      }
    }
  });
  sums += 2 * blockIdx.z * animals * VECTORS;
#pragma unroll
  for (int t = 0; t < TILES; ++t)
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const i64 animal = (i64(blockIdx.x) * kChunks + first_chunk + t) * 64 + lane / 4 * 8 + i;
#pragma unroll
      for (int v = 0; v < VECTORS; ++v)
        add_to_pair(sums + 2 * (animal * VECTORS + v), animal < animals,
                    totals[t][i % 4][v][i / 4 * 2], totals[t][i % 4][v][i / 4 * 2 + 1]);
    }
}

// Four bytes of a result's codes, whose calls go with the digits in one half of a quad's fragment.
template <bool OVER_ANIMALS>
__device__ u32 codes_of(const u64* words, int markers, int length, i64 result, i64 group, int half,
                        int quad) {
  if constexpr (OVER_ANIMALS) {
    const u32* row = reinterpret_cast<const u32*>(words + result * length);
    return row[min(group / 4 * 8 + 4 * half + quad, 2 * i64(length) - 1)];
  } else {
    u32 codes = 0;
#pragma unroll
    for (int byte = 0; byte < 4; ++byte) {
      const i64 marker = group * 32 + 16 * half + 8 * (byte / 2) + 2 * quad + byte % 2;
      const u64* row = words + min(marker, i64(markers - 1)) * length;
      codes |= u32(reinterpret_cast<const u8*>(row)[result / 4]) << 8 * byte;
    }
    return codes;
  }
}

// Either product without tensor cores, for sm_75, from the same digits to the same sums. A thread
// takes one result, and the block's second axis is the panel's columns.
template <bool OVER_ANIMALS>
__global__ void plain_product(const u64* __restrict__ words, int markers, int length,
                              const u64* __restrict__ digits, int groups, i64* __restrict__ sums,
                              i64 results, int kind, bool gaps) {
  const i64 result = global_thread(), panel = blockIdx.z;
  if (result >= results) return;
  const int digit_sets = 1 + (gaps && !OVER_ANIMALS), sum_sets = 1 + (gaps && OVER_ANIMALS);
  const i64 last = i64(groups) * (blockIdx.y + 1) / gridDim.y;
  int totals[2][8] = {};  // For the calls, and for those that are missing.
  for (i64 group = i64(groups) * blockIdx.y / gridDim.y; group < last; ++group)
    for (int quad = 0; quad < 4; ++quad) {
      auto codes = [&](int half) {
        return codes_of<OVER_ANIMALS>(words, markers, length, result, group, half, quad);
      };
      const u32 low = codes(0), high = codes(1), place = (OVER_ANIMALS ? group : result) % 4;
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        if (k && !gaps) continue;
        const i64 set = (panel * groups + group) * digit_sets + k % digit_sets;
        const u64* fragments = digits + (set * blockDim.y + threadIdx.y) * kWarp + quad;
        const int reading = k ? kMissing : kind;
#pragma unroll
        for (int digit = 0; digit < 8; ++digit) {
          const u64 fragment = fragments[4 * digit];
          int& total = totals[k][digit];
          total = ptx::dot_bytes(read_codes(low, reading, place), u32(fragment), total);
          total = ptx::dot_bytes(read_codes(high, reading, place), u32(fragment >> 32), total);
        }
      }
    }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int k = i / 2, half = i % 2;
    i64 total = 0;
#pragma unroll
    for (int digit = 3; digit >= 0; --digit) total = 256 * total + totals[k][4 * half + digit] / 64;
    const i64 set = (panel * results + result) * sum_sets + k % sum_sets;
    i64* pair = sums + 2 * (set * blockDim.y + threadIdx.y);
    atomicAdd(reinterpret_cast<u64*>(pair) + half, u64(total));
  }
}
