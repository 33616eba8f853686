// The domains of a profile HMM: paths drawn through regions, and the alignments of envelopes.
// The twins, which explain both, are sampling.py and envelopes.py in gpustat/align/_kernels/hmm/cpu.
#include "align/hmm_rows.cuh"
#include "common/philox.cuh"

constexpr int kCodes = 32, kSamples = 200, kSampleKey = 42, kNull2Unit = 1 << 14;

// The node where the hits that end in this row pass `mass`.
__device__ inline int last_match(const Forward& model, const float* row, double mass) {
  int chosen = 0;
  for (int lane = 0; lane < kWarp; ++lane)
    for (int k = 0; k < model.span; ++k)
      if (const double weight = double(row[model.cell(k, kMatch, lane)]) * model.move(k, kExit, lane); weight > 0) {
        chosen = lane * model.span + k, mass -= weight;
        if (mass < 0) return chosen;
      }
  return chosen;
}

// Which state of this node and row led to `state`, if it was not the beginning of a hit.
__device__ inline int earlier_state(const Forward& model, const float* row, int node, int state, double begin,
                                    double uniform) {
  const int k = node % model.span, lane = node / model.span;
  const auto move = [&](int kind) { return double(model.move(k, kind, lane)); };
  const double matched = row[model.cell(k, kMatch, lane)] * move(int(kMM) + state);
  const double inserted = state == kDelete ? 0 : row[model.cell(k, kInsert, lane)] * move(state == kMatch ? kIM : kII);
  const double reached = row[model.cell(k, kDelete, lane)] + row[model.cell(model.span, 0, lane)] * move(kPrefix);
  const double deleted = state == kInsert ? 0 : reached * move(state == kMatch ? kDM : kDD);
  const double mass = uniform * (matched + inserted + deleted + begin);
  return mass < matched ? kMatch : mass < matched + inserted ? kInsert : mass < matched + inserted + deleted ? kDelete : kFlank;
}

// A block to a region: its first warp fills the rows, and then each thread draws a path.
__global__ void sample_paths(const u8* codes, const i64* tasks, Longs<4> shape, float* scratch, const float* moves,
                             const float* odds, const float* of_nodes, int* null2, int* segments) {
  __shared__ int excess[kCodes][kSamples];
  const Forward model{moves, odds, int(shape.at[kSpan])};
  const i64 stride = model.row_size();
  const u32 replicate = threadIdx.x;
  const Stream stream{kSampleKey, replicate, 0};
  float* rows = scratch + blockIdx.x * shape.at[kScratch];
  for (i64 number = blockIdx.x; number < shape.at[kTasks]; number += shape.at[kTeams]) {
    const i64* task = tasks + kTask * number;
    const double leave = leaving_flank(task, true);
    float* records = rows + stride * (task[kLength] + 1);
    if (threadIdx.x < kWarp) model.sweep(codes, task, 1, rows, stride, records, true);
    __syncthreads();

    int i = replicate < kSamples ? int(task[kLength]) : 0, state = kFlank, hits = 0, node = 0, stop = 0, last_node = 0;
    float total[kCodes] = {};
    Words words{};
    for (u32 draw = 0; i > 0; ++draw) {
      words = draw % 4 ? Words{{words.word[1], words.word[2], words.word[3], 0}} : stream.philox(draw / 4, 0);
      const double uniform = words.word[0] / 4294967296.0;
      if (state == kFlank) {
        const float* record = records + i64(kRecord) * i;
        const double mass = 2 * uniform * record[hits ? kOutside : kWithHit];
        if (mass >= record[kEnded]) --i;
        else state = kMatch, stop = i, node = last_node = last_match(model, rows + i * stride, mass);
        continue;
      }
      double begin = 0;
      i -= state != kDelete;
      if (state != kDelete) {
        const float4* of_node = reinterpret_cast<const float4*>(of_nodes + i64(node) * kCodes);
#pragma unroll
        for (int code = 0; code < kCodes; code += 4) {
          const float4 four = of_node[code / 4];
          total[code] += four.x, total[code + 1] += four.y, total[code + 2] += four.z, total[code + 3] += four.w;
        }
      }
      if (state == kMatch)
        begin = records[i64(kRecord) * i + kOutside] * leave * model.move(node % model.span, kEntry, node / model.span);
      const int first_node = node;
      node -= state != kInsert;
      state = node < 0 ? kFlank : earlier_state(model, rows + i * stride, node, state, begin, uniform);
      if (state != kFlank) continue;

      const float unit = double(kNull2Unit) / (stop - i);
#pragma unroll
      for (int code = 0; code < kCodes; ++code)
        excess[code][replicate] = int(total[code] * unit + (kNull2Unit + 0.5f)) - kNull2Unit, total[code] = 0;
      for (int at = i + 1; at < stop; ++at)
        atomicAdd(null2 + task[kOffset] + at, excess[codes[task[kStart] + at]][replicate]);
      if (hits < task[kCapacity]) {
        int* segment = segments + 4 * (task[kSlot] + replicate * task[kCapacity] + hits);
        segment[0] = i, segment[1] = stop, segment[2] = first_node, segment[3] = last_node + 1;
      }
      ++hits;
    }
    __syncthreads();
  }
}

// The most correct letters that a path to each state can expect. They replace Backward's rows, cell
// for cell, and so lie in the mirrored order.
struct Accuracies {
  float* rows;
  i64 stride;
  int span, length;

  __device__ float& at(int letter, int k, int state, int lane = own_lane()) const {
    return rows[(length - letter) * stride + Forward::cell(span - 1 - k, state, kWarp - 1 - lane)];
  }
  __device__ float of_node(int letter, int node, int state) const { return at(letter, node % span, state, node / span); }

  // From the match of letter i that has this value.
  __device__ void trace(int i, float value, int* path) const {
    int node = 0;
    while (node < span * kWarp - 1 && of_node(i, node, kMatch) != value) ++node;
    while (node >= 0) {
      path[i] = node + 1, value = of_node(i, node, kDelete);
      if (i == 0 || node == 0) return;
      for (--i; i > 0 && of_node(i, node, kInsert) > value; value = of_node(--i, node - 1, kMatch)) path[i] = -node;
      do --node;
      while (node >= 0 && of_node(i, node, kMatch) != value);
    }
  }
};

__global__ void align_envelopes(const u8* codes, const i64* tasks, Longs<4> shape, float* scratch, const float* moves,
                                const float* odds, const float* mirrored_moves, const float* mirrored_odds,
                                const float* null2, int* paths, double* results) {
  const i64 team = global_thread() / kWarp;
  if (team >= shape.at[kTeams]) return;
  const int span = int(shape.at[kSpan]), lane = own_lane();
  const Forward model{moves, odds, span}, mirror{mirrored_moves, mirrored_odds, span};
  const i64 stride = model.row_size();
  float* rows = scratch + team * shape.at[kScratch];
  for (i64 number = team; number < shape.at[kTasks]; number += shape.at[kTeams]) {
    const i64* task = tasks + kTask * number;
    const u8* letters = codes + task[kStart];
    const int length = int(task[kLength]);
    const double leave = leaving_flank(task, false);
    float *forward = rows + (length + 2) * stride, *usage = forward + stride, *backward = usage + stride;
    const double nats = mirror.sweep(codes, task, -1, rows, stride, backward, false);
    model.clear(forward - stride), model.clear(forward), model.clear(usage);
    __syncwarp();

    const Accuracies accuracies{rows, stride, span, length};
    Totals totals;
    double begun = 0, ended = 0, before = 0, after = 0, best = -infinity();
    float top = 0, last_value = 0;
    int last = 0;
    for (int i = 0; i < length; ++i) {
      const i64 row = length - i;
      begun += share(backward, row, length, totals.exponent) * totals.outside * backward[kRecord * row + kEnded];
      model.advance(letters[i], forward, forward, totals, leave, false);
      const float weight = min(share(backward, row, length, totals.exponent) / leave, 1e30);
      float reached = from_above(top, 1, 0.f);
#pragma unroll
      for (int lanes = 1; lanes < kWarp; lanes *= 2) reached = max(reached, from_above(reached, lanes, 0.f));
      reached = max(reached, float(before)), top = 0;
      float inserted = from_above(forward[model.cell(span - 1, kInsert)], 1, 0.f);
      float left = from_above(accuracies.at(i - 1, span - 1, kMatch), 1, 0.f);
      for (int k = 0; k < span; ++k) {
        float &match = accuracies.at(i, k, kMatch), &insert = accuracies.at(i, k, kInsert);
        // Both sweeps have counted the letter's odds.
        const float matched = forward[model.cell(k, kMatch)] / max(model.emission(letters[i], k), 1e-30f) * match * weight;
        const float insertion = accuracies.at(i - 1, k, kInsert);
        usage[k * kWarp + lane] += matched;
        match = matched + max(reached, insertion);
        insert = inserted * insert * weight + max(left, insertion);
        accuracies.at(i, k, kDelete) = reached;
        left = accuracies.at(i - 1, k, kMatch), inserted = forward[model.cell(k, kInsert)];
        reached = max(reached, left), top = max(top, match);
      }
      before += 1 - begun, after += ended;
      ended += share(backward, row - 1, length, totals.exponent) * totals.ended * backward[kRecord * (row - 1) + kOutside];
      if (const float value = team_max<kWarp>(top); value - after > best) best = value - after, last = i, last_value = value;
    }
    __syncwarp();
    if (lane == 0) accuracies.trace(last, last_value, paths + task[kOffset]);

    // A lane now stands for a letter's code.
    float excess = 0;
    for (int node = 0; node < span * kWarp; ++node)
      excess += usage[node % span * kWarp + node / span] * null2[i64(node) * kCodes + lane];
    int count = 0;
    for (int i = 0; i < length; ++i) count += letters[i] == lane;
    const double correction = team_sum<kWarp>(count * log(max(1.0 + excess / length, 1e-30)));
    if (double* result = results + 3 * number; lane == 0)
      result[0] = nats, result[1] = correction, result[2] = (best + after) / length;
  }
}
