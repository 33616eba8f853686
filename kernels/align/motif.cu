// The Gibbs site sampler, a chain to a block of one warp, with a sequence's windows across the lanes.
// The twin is gpustat/align/_kernels/motifs/cpu.py, and tables.py beside it explains the arguments.
#include "common/philox.cuh"
#include "common/reduce.cuh"

constexpr int kUnitBits = 4, kUnits = 1 << kUnitBits, kNoSite = -1, kMaxShift = 3;
constexpr int kMaxDeficit = 31 * kUnits, kSiteStream = 0;
enum { kWidth, kLetters, kWordLength, kWordCount, kMaxWindows, kChains, kOpening, kSampling, kSweeps, kKey };
enum { kSequences, kPositions, kFirstChain };

struct Chain {
  const u8 *words, *initials;
  const int *windows, *bounds, *penalties, *gains;
  int width, letters, sequences, lane;
  int *sites, *counts;

  // A site stays where it is if its neighbour is not a window.
  __device__ int shifted(int sequence, int shift) const {
    const int site = sites[sequence], moved = site + shift;
    if (site == kNoSite || moved < bounds[sequence] || moved >= bounds[sequence + 1]) return site;
    return windows[moved] - windows[site] == shift ? moved : site;
  }

  // Count the letters of the sites after a shift, and return their score.
  __device__ i64 recount(int shift) const {
    i64 score = 0;
    __syncwarp();
    for (int cell = lane; cell < width * letters; cell += kWarp) counts[cell] = 0;
    __syncwarp();
    for (int sequence = lane; sequence < sequences; sequence += kWarp) {
      const int site = shifted(sequence, shift);
      if (site == kNoSite) continue;
      score += penalties[sequence];
      for (int column = 0; column < width; ++column) {
        const int letter = initials[words[windows[site] + column]];
        score += gains[letter * (sequences + 1) + atomicAdd(counts + column * letters + letter, 1)];
      }
    }
    __syncwarp();
    return team_sum<kWarp>(score);
  }

  // Move all the sites left or right while that raises their score, and return it.
  __device__ i64 shift_phase(int reach) const {
    for (;;) {
      const i64 left = recount(-reach), right = recount(reach), score = recount(0);
      if (score >= left && score >= right) return score;
      for (int sequence = lane; sequence < sequences; sequence += kWarp)
        sites[sequence] = shifted(sequence, right >= left ? reach : -reach);
    }
  }

  // Add a site to the counts or take it out, and return the change in their number.
  __device__ int count_site(int site, int change) const {
    if (site == kNoSite) return 0;
    for (int column = lane; column < width; column += kWarp)
      counts[column * letters + initials[words[windows[site] + column]]] += change;
    return change;
  }
};

// One of `count` options, with odds of 2^(score / kUnits), or else one of the best. Only lane
// k % kWarp touches the score of option k.
__device__ inline int draw(int* cells, int count, int best, u32 random, bool is_greedy, int lane) {
  const int headroom = 32 - __clz(count);
  int total = 0, first = 0, weight;
  for (int k = lane; k < count; k += kWarp) {
    const int deficit = is_greedy && cells[k] < best ? kMaxDeficit : min(best - cells[k], kMaxDeficit);
    const int mantissa = (2 * kUnits - deficit % kUnits) << (30 - kUnitBits - headroom);
    total += cells[k] = mantissa >> (deficit >> kUnitBits);
  }
  int target = int(__umulhi(u32(team_sum<kWarp>(total)), random));
  for (;; first += kWarp) {
    weight = first + lane < count ? cells[first + lane] : 0;
    const int sum = team_sum<kWarp>(weight);
    if (sum > target) break;
    target -= sum;
  }
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int earlier = __shfl_up_sync(kWholeWarp, weight, distance);
    weight += lane >= distance ? earlier : 0;
  }
  return first + __popc(__ballot_sync(kWholeWarp, weight <= target));
}

__global__ void __launch_bounds__(kWarp, 16)
    sample_sites(const u8* words, const u8* initials, const int* windows, const int* bounds, const int* penalties,
                 const int* gains, const int* absences, Longs<10> settings, Longs<3> sizes, int* scratch, int* sites,
                 i64* scores) {
  extern __shared__ int motif_tables[];
  const int width = int(settings.at[kWidth]), letters = int(settings.at[kLetters]), lane = threadIdx.x;
  const int word_length = int(settings.at[kWordLength]), word_count = int(settings.at[kWordCount]);
  const int sequences = int(sizes.at[kSequences]), entries = (width + word_length - 1) / word_length * word_count;
  const i64 number = sizes.at[kFirstChain] + blockIdx.x, data_set = number / settings.at[kChains];
  const Stream stream{u64(settings.at[kKey]), u32(number % settings.at[kChains]), u32(2 * data_set + kSiteStream)};
  int *columns = motif_tables + width * letters, *lookups = columns + width * letters;
  int* cells = scratch + blockIdx.x * (settings.at[kMaxWindows] + 1);
  words += data_set * sizes.at[kPositions], sites += i64(blockIdx.x) * sequences;
  const Chain chain{words, initials, windows, bounds, penalties, gains, width, letters, sequences, lane, sites,
                    motif_tables};
  // Only lane s % kWarp touches the site of sequence s.
  for (int sequence = lane; sequence < sequences; sequence += kWarp) sites[sequence] = kNoSite;
  int site_count = 0;
  for (int sweep = 0;; ++sweep) {
    const i64 score = chain.shift_phase(sweep % kMaxShift + 1);
    if (sweep == settings.at[kSweeps]) {
      if (lane == 0) scores[blockIdx.x] = score;
      return;
    }

    for (int sequence = 0; sequence < sequences; ++sequence) {
      const int start = bounds[sequence], count = bounds[sequence + 1] - start, owner = sequence % kWarp;
      site_count += chain.count_site(__shfl_sync(kWholeWarp, lane == owner ? sites[sequence] : 0, owner), -1);
      __syncwarp();
      for (int cell = lane; cell < width * letters; cell += kWarp)
        columns[cell] = gains[cell % letters * (sequences + 1) + chain.counts[cell]];
      __syncwarp();
      for (int entry = lane; entry < entries; entry += kWarp) {
        const int first = entry / word_count * word_length;
        int score = 0;
        for (int column = first, word = entry % word_count; column < min(first + word_length, width);
             ++column, word /= letters)
          score += columns[column * letters + initials[word]];
        lookups[entry] = score;
      }
      __syncwarp();
      int best = absences[(sweep >= settings.at[kOpening]) * sequences + site_count] - penalties[sequence];
      if (lane == count % kWarp) cells[count] = best;
      for (int k = lane; k < count; k += kWarp) {
        const u8* word = words + windows[start + k];
        int score = 0;
        for (int first = 0; first < entries; first += word_count, word += word_length) score += lookups[first + *word];
        best = max(best, cells[k] = score);
      }
      const u32 random = stream.philox(sequence, sweep).word[0];
      const int choice = draw(cells, count + 1, team_max<kWarp>(best), random, sweep >= settings.at[kSampling], lane);
      const int site = choice < count ? start + choice : kNoSite;
      if (lane == owner) sites[sequence] = site;
      site_count += chain.count_site(site, 1);
    }
  }
}
