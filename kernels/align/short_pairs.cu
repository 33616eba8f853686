// Short pairs of DNA, aligned and traced to their operations in one kernel.
//
// A thread aligns two pairs, one in each half of its registers, and then walks back through both.
// With BANDED it sweeps W diagonals of a global alignment. It keeps a result only if its score proves
// that every best path lies in that band, and lists the other pairs for a wider band or for the whole
// matrix, which is swept in strips of W columns and in any mode. Either way the path is the one that
// traceback.cu gives.
//
// No direction bits are made. The walk only compares cells whose scores are close, so the low byte
// of each score is enough, and storing it costs one byte permutation for four cells.
//
// The caller sees to it that
//   - match - mismatch < 128 and match + gap_open + 2 * gap_extend < 128, for the bytes;
//   - 2 * gap_open + (rows + columns + 2 * kSlack) * max(match, -mismatch, gap_extend) < 10,000.
#include "align/cells.cuh"
#include "align/task.cuh"

constexpr int kThreads = 128;
constexpr int kBatch = 8;    // The letters in one load: rows swept, or steps walked, at a time.
constexpr int kSlack = 64;   // Letters that may be read before and after the bases.
constexpr int kUnknown = 4;  // The base that mismatches everything.
[[maybe_unused]] constexpr int kNever = -11000;
[[maybe_unused]] constexpr int kPatience = 4, kRetry = 8;  // After so many failures, try a band only this often.
[[maybe_unused]] constexpr int kFewerBlocks = GENERATION >= 1200;  // These cards need more registers.

// The base, 0 to 3 or kUnknown, of each code. `size` is a whole number of words and has the slack.
template <typename Code>
__global__ void make_bases(const Code* codes, i64 count, const u8* base_of_code, u32* bases, i64 size) {
  for (i64 word = global_thread(); word < size; word += grid_threads()) {
    u32 four = 0;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const i64 at = 4 * word + k - kSlack;
      four |= u32(0 <= at && at < count ? base_of_code[codes[at]] : kUnknown) << 8 * k;
    }
    bases[word] = four;
  }
}

__device__ inline u32 letter(u64 batch, int k) { return u8(batch >> 8 * k); }

struct Scoring : Rules<int> {
  int match, mismatch;
};

struct Sequence {
  const u8* bases;
  int length;

  // kBatch letters. Those outside the sequence are arbitrary, and reach no cell that counts.
  __device__ u64 batch(int from) const {
    const u64 address = u64(bases + min(from, length));
    const u64* words = reinterpret_cast<const u64*>(address & ~7ull);
    const int shift = address % 8 * 8;
    return __ldg(words) >> shift | __ldg(words + 1) << 1 << (63 - shift);
  }

  // The same with unknown bases after the end, where no local alignment can then gain.
  __device__ u64 padded_batch(int from) const {
    const u64 beyond = length - from >= kBatch ? 0 : ~0ull << 8 * max(length - from, 0);
    return (batch(from) & ~beyond) | (kUnknown * 0x0101010101010101ull & beyond);
  }
};

struct Pair {
  Sequence query, target;  // Rows and columns.
  int low, high;           // The band: the cells with low <= column - row <= high.

  __device__ int excess() const { return target.length - query.length; }
  __device__ bool spans_corners() const { return low <= min(excess(), 0) && max(excess(), 0) <= high; }

  // No path that leaves the band scores more: it needs a gap to get out, and another to get back.
  __device__ int best_outside(Scoring rules) const {
    const auto through = [&](int deleted) {
      return rules.match * (target.length - deleted) + rules.gap(deleted) + rules.gap(deleted - excess());
    };
    return max(through(high + 1), through(excess() - low + 1));
  }
};

// Gotoh's recurrence for two pairs at once. One permutation looks up both substitution scores: the
// row's letters make its table, of four bytes for each pair, and the column's make its selector.
struct Recurrence {
  u32 bonus, mismatch, open, extend;

  __device__ explicit Recurrence(Scoring rules)
      : bonus(rules.match - rules.mismatch), mismatch(cells::step(rules.mismatch)),
        open(cells::step(rules.gap(1))), extend(cells::step(-rules.gap_extend)) {}

  // An unknown base shifts the bonus out of the word.
  __device__ uint2 table(u32 a, u32 b) const { return make_uint2(u64(bonus) << 8 * a, u64(bonus) << 8 * b); }

  // A digit of 8 or more selects a byte's sign, which is 0 here: for the high bytes, and the unknown.
  __device__ static u32 selector(u32 a, u32 b) {
    return __byte_perm(0x83828180, 0x88, a | (cells::kWays == 2 ? b : kUnknown) << 4) | 0x400;
  }

  template <bool LOCAL>
  __device__ u32 cell(uint2 table, u32 selector, u32 diagonal, u32& gap_right, u32& gap_down) const {
    const u32 matched = cells::add(cells::add(diagonal, mismatch), permute_with_sign(table.x, table.y, selector));
    const u32 score = LOCAL ? cells::max3_or_zero(matched, gap_right, gap_down) : cells::max3(matched, gap_right, gap_down);
    const u32 opened = cells::add(score, open);
    gap_right = cells::add_max(gap_right, extend, opened);
    gap_down = cells::add_max(gap_down, extend, opened);
    return score;
  }
};

// A thread's scratch, which it reuses for pair after pair. The words of a warp's lanes alternate, so
// that every store of a sweep fills one cache line.
struct Words {
  u32* first;

  __device__ u32& operator[](int at) const { return first[at * kWarp]; }
  __device__ Words operator+(int at) const { return {first + at * kWarp}; }
};

// The low bytes of the cells. A word has two rows of one slot for both pairs. A slot is a diagonal
// of the band, or a column of the whole matrix.
template <bool BANDED>
struct LowBytes {
  Words words;
  int slots;

  __device__ Words rows_after(int row) const { return words + row / 2 * slots; }
  __device__ static u32 pack(u32 upper, u32 lower) { return __byte_perm(upper, lower, 0x6420); }

  __device__ int cell(const Pair& pair, int way, Scoring rules, int row, int column) const {
    if (row <= 0 || column <= 0) return row <= 0 ? rules.top(column) : rules.left(row);
    const u32& word = words[u32(row - 1) / 2 * slots + (BANDED ? column - row - pair.low : column - 1)];
    return reinterpret_cast<const u8*>(&word)[u32(row - 1) % 2 * 2 + way];
  }
};

template <int W>
__device__ void sweep_band(const Pair& a, const Pair& b, Scoring rules, LowBytes<true> stored) {
  const Recurrence step(rules);
  u32 row[W], gaps_down[W], selectors[W + kBatch];
  const auto select = [&](int top, int from) {
    const u64 of_a = a.target.batch(top + a.low + from), of_b = b.target.batch(top + b.low + from);
#pragma unroll
    for (int k = 0; k < kBatch; ++k) selectors[from + k] = step.selector(letter(of_a, k), letter(of_b, k));
  };
  const auto border = [&](int column) { return column < 0 ? kNever : rules.gap(column); };
#pragma unroll
  for (int k = 0; k < W; ++k) {
    row[k] = cells::of(border(a.low + k), border(b.low + k)), gaps_down[k] = cells::add(row[k], step.open);
    if (k % kBatch == 0) select(0, k);
  }
  for (int top = 0; top < max(a.query.length, b.query.length); top += kBatch) {
    const u64 of_a = a.query.batch(top), of_b = b.query.batch(top);
    select(top, W);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const uint2 table = step.table(letter(of_a, i), letter(of_b, i));
      u32 gap_right = cells::all(kNever);
#pragma unroll
      for (int k = 0; k < W; ++k) {  // The band moves right, so the cell above is in the next slot.
        gaps_down[k] = k + 1 < W ? gaps_down[(k + 1) % W] : cells::all(kNever);
        const u32 cell = step.cell<false>(table, selectors[i + k], row[k], gap_right, gaps_down[k]);
        if (i % 2) stored.rows_after(top)[i / 2 * W + k] = stored.pack(row[k], cell);
        row[k] = cell;
      }
    }
#pragma unroll
    for (int k = 0; k < W; ++k) selectors[k] = selectors[k + kBatch];
  }
}

// Between strips, `edge` holds three words for each row: its last cell, the gap to the right of that,
// and in a local alignment its highest cell.
template <int W, bool LOCAL>
__device__ void sweep_strips(const Pair& a, const Pair& b, Scoring rules, LowBytes<false> stored, Words edge) {
  const Recurrence step(rules);
  const int rows = max(a.query.length, b.query.length), columns = max(a.target.length, b.target.length);
  for (int left = 0; left < columns; left += W) {
    u32 row[W], gaps_down[W], selectors[W], corner = cells::all(rules.top(left));
#pragma unroll
    for (int from = 0; from < W; from += kBatch) {
      const u64 of_a = a.target.padded_batch(left + from), of_b = b.target.padded_batch(left + from);
#pragma unroll
      for (int k = from; k < from + kBatch; ++k) {
        selectors[k] = step.selector(letter(of_a, k - from), letter(of_b, k - from));
        row[k] = cells::all(rules.top(left + k + 1)), gaps_down[k] = cells::add(row[k], step.open);
      }
    }
    for (int top = 0; top < rows; top += kBatch) {
      const u64 of_a = a.query.batch(top), of_b = b.query.batch(top);
      const Words saved = edge + 3 * top;
      u32 lefts[kBatch], gaps_right[kBatch], highest[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        lefts[i] = left ? saved[3 * i] : cells::all(rules.left(top + i + 1));
        gaps_right[i] = left ? saved[3 * i + 1] : cells::add(lefts[i], step.open);
        highest[i] = LOCAL && left ? saved[3 * i + 2] : cells::all(0);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const uint2 table = step.table(letter(of_a, i), letter(of_b, i));
        const Words out = stored.rows_after(top + i) + left;
        u32 diagonal = corner;
#pragma unroll
        for (int k = 0; k < W; ++k) {
          const u32 cell = step.cell<LOCAL>(table, selectors[k], diagonal, gaps_right[i], gaps_down[k]);
          if (i % 2) out[k] = stored.pack(row[k], cell);
          if (LOCAL && k % 2) highest[i] = cells::max3(highest[i], row[max(k - 1, 0)], cell);
          diagonal = row[k], row[k] = cell;
        }
        corner = lefts[i], saved[3 * i] = row[W - 1], saved[3 * i + 1] = gaps_right[i];
        if (LOCAL) saved[3 * i + 2] = highest[i];
      }
    }
  }
}

// Where a path that is not global ends. Neighbouring cells differ by less than a byte holds, so their
// scores can be added up from the border.
template <bool LOCAL>
__device__ End<int> find_end(const Pair& pair, int way, Scoring rules, LowBytes<false> stored, Words edge) {
  const int rows = pair.query.length, columns = pair.target.length;
  End<int> end{rules.mode == kInfix ? kNever : 0, 0, 0};
  const auto scan = [&](int row, int column, int down, int right, int count, int score) {
    for (int k = 0; k < count; ++k) {
      row += down, column += right, score += i8(stored.cell(pair, way, rules, row, column) - score);
      end.offer(score, row, column);
    }
  };
  if (LOCAL) {
    int best = 0;
    for (int i = 0; i < rows; ++i) best = max(best, cells::get(edge[3 * i + 2], way));
    for (int i = 0; i < rows && best > 0; ++i)
      if (cells::get(edge[3 * i + 2], way) == best) scan(i + 1, 0, 0, 1, end.score == best ? end.column : columns, 0);
  } else {
    if (rules.mode == kOverlap) scan(0, columns, 1, 0, rows, 0);
    scan(rows, 0, 0, 1, columns, rules.left(rows));
  }
  return end;
}

// The bytes do not hold the score, so the walk adds it up. A local one stops when it has `total`.
template <bool BANDED, bool LOCAL>
__device__ void walk(const Pair& pair, int way, Scoring rules, LowBytes<BANDED> stored, int total, Path& path,
                     Ops<Words>& ops) {
  const auto cell = [&](int row, int column) { return stored.cell(pair, way, rules, row, column); };
  int i = path.end_row, j = path.end_column, value = cell(i, j), score = 0;

  // The shortest gap, of at most `longest`, that gives this cell its value; or 0.
  const auto gap = [&](int up, int back, int longest) {
    for (int run = 1; run <= longest; ++run) {
      const i8 surplus = cell(i - up * run, j - back * run) - run * rules.gap_extend - value;
      if (surplus == rules.gap_open) return run;
      if (surplus < 0) break;  // A longer gap would have lifted that cell as it passed.
    }
    return 0;
  };

  while (i > 0 && j > 0 && !(LOCAL && score == total)) {
    // Most steps are diagonal, so a batch of them is fetched at once, and waited for once.
    const u64 query = pair.query.batch(i - kBatch), target = pair.target.batch(j - kBatch);
    int diagonals[kBatch], run = 0;
#pragma unroll
    for (int k = 0; k < kBatch; ++k) diagonals[k] = cell(i - 1 - k, j - 1 - k);
    const int longest = min(min(i, j), kBatch);
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      const u32 base = letter(query, kBatch - 1 - k);
      const bool is_same = base < kUnknown && base == letter(target, kBatch - 1 - k);
      const int gain = is_same ? rules.match : rules.mismatch;
      if (run == k && k < longest && u8(diagonals[k] + gain - value) == 0 && !(LOCAL && score == total))
        ++run, value = diagonals[k], score += gain, path.matches += is_same;
    }
    ops.add(kMatch, run), i -= run, j -= run;
    if (run == longest || (LOCAL && score == total)) continue;

    if ((run = gap(0, 1, BANDED ? min(j, j - i - pair.low) : j))) ops.add(kDeletion, run), j -= run;
    else run = max(gap(1, 0, i), 1), ops.add(kInsertion, run), i -= run;
    score += rules.gap(run), value -= rules.gap(run);
  }
  path.score = score + (i == 0 ? rules.top(j) : j == 0 ? rules.left(i) : 0);
  ops.follow_border(rules.mode, i, j);
  path.row = i, path.column = j, path.op_count = ops.count;
}

// Aligns the `*count` pairs that are listed in `listed`, or the first `*count` if that is null, and
// lists in `unproven` those that it cannot. `*op_count` may end above `op_capacity`: the operations
// beyond are then missing, and the caller runs again with more. A thread has `thread_words` of
// scratch: the cells of `max_rows` rows, then the edge, then the operations.
template <int W, bool BANDED, bool LOCAL, int BLOCKS>
__global__ void __launch_bounds__(kThreads, BLOCKS - kFewerBlocks)
align_short_pairs(const u32* queries, const i64* query_starts, const i64* query_numbers, const u32* targets,
                  const i64* target_starts, const i64* target_numbers, int mode, int gap_open, int gap_extend,
                  int match, int mismatch, const int* listed, const u32* count, int* unproven,
                  u32* unproven_count, u32* scratch, int thread_words, int max_rows, int max_columns,
                  int* paths, u32* all_ops, i64 first_op, i64 op_capacity, u32* op_count) {
  static_assert(W % kBatch == 0 && W <= kSlack);
  const Scoring rules{{BANDED ? kGlobal : LOCAL ? kLocal : mode, gap_open, gap_extend}, match, mismatch};
  const int thread = blockIdx.x * kThreads + threadIdx.x, total = *count;
  const Words words{scratch + i64(thread / kWarp) * kWarp * thread_words + thread % kWarp};
  const LowBytes<BANDED> stored{words, BANDED ? W : (max_columns + W - 1) / W * W};
  const int padded_rows = (max_rows + kBatch - 1) / kBatch * kBatch;
  const Words edge = stored.rows_after(padded_rows);
  const auto number_at = [&](int position) { return listed ? listed[position] : position; };

  // A pair that is too large, or that the band cannot hold, becomes an empty one.
  const auto pair_at = [&](int position) {
    const i64* query = query_starts + query_numbers[number_at(position)];
    const i64* target = target_starts + target_numbers[number_at(position)];
    Pair pair{{reinterpret_cast<const u8*>(queries) + kSlack + query[0], int(query[1] - query[0])},
              {reinterpret_cast<const u8*>(targets) + kSlack + target[0], int(target[1] - target[0])}};
    pair.low = max(min((pair.excess() - W + 1) >> 1, 0), 1 - W), pair.high = pair.low + W - 1;
    const bool fits = pair.query.length <= max_rows && pair.target.length <= max_columns;
    if (!fits || (BANDED && !pair.spans_corners())) pair.query.length = pair.target.length = 0;
    return pair;
  };

  for (int first = cells::kWays * thread, round = 0, failures = 0; first < total;
       first += cells::kWays * gridDim.x * kThreads, ++round) {
    const bool tries = !BANDED || failures < kPatience || round % kRetry == 0;
    if (tries) {
      const Pair a = pair_at(first), b = pair_at(min(first + cells::kWays - 1, total - 1));
      if constexpr (BANDED) sweep_band<W>(a, b, rules, stored);
      else sweep_strips<W, LOCAL>(a, b, rules, stored, edge);
    }

#pragma unroll 1
    for (int position = first; position < min(first + cells::kWays, total); ++position) {
      const Pair pair = pair_at(position);
      const bool is_swept = tries && pair.query.length > 0 && pair.target.length > 0;
      Path path{};
      Ops<Words> ops{edge + (BANDED ? 0 : 3 * padded_rows)};
      if (is_swept) {
        End<int> end{0, pair.query.length, pair.target.length};
        if constexpr (!BANDED) {
          if (rules.mode != kGlobal) end = find_end<LOCAL>(pair, position - first, rules, stored, edge);
        }
        path.end_row = end.row, path.end_column = end.column;
        walk<BANDED, LOCAL>(pair, position - first, rules, stored, end.score, path, ops);
      }
      if (!is_swept || (BANDED && path.score <= pair.best_outside(rules))) {
        unproven[atomicAdd(unproven_count, 1u)] = number_at(position), ++failures;
      } else {
        const i64 start = all_ops ? atomicAdd(op_count, u32(ops.count)) : 0;
        for (int k = 0; k < min(i64(ops.count), op_capacity - start); ++k) all_ops[start + k] = ops.words[k];
        path.first_op = first_op + start, failures = 0;
      }
      reinterpret_cast<Path*>(paths)[number_at(position)] = path;
    }
  }
}
