// Maximises many small functions inside one kernel: the twin of gpustat/_core/optimize/requests.py.
// A team of lanes serves a problem and then takes the next. Each lane evaluates one point, and the
// first lane takes the search on. It needs the macros of `Plan.macros`.
#include "common/optimize_search.cuh"

extern __shared__ double team_states[];

namespace optimize {

constexpr int kBlock = 64, kTeam = SEARCH_TEAM;

struct Arguments {
  Shape shape;
  const double* tables;
  const int* kinds;
  const double* own_starts;
  double *optima, *workspace;  // With no workspace, the teams' states are in shared memory.
  u32* taken;
};

// Leaves the slot idle if no problem is left.
__device__ inline void take(Slot& slot, const Arguments& given) {
  const Shape& shape = given.shape;
  while (slot.phase == kIdle) {
    const i64 number = atomicAdd(given.taken, 1u);
    if (number >= shape.problems) return;
    double* optimum = given.optima + number * shape.columns();
#pragma unroll 1
    for (int column = 0; column < shape.columns(); ++column) optimum[column] = not_a_number();
    optimum[0] = kSkipped, optimum[2] = optimum[3] = 0;
    if (const int kind = given.kinds ? given.kinds[number] : 0; kind >= 0) {
      const double* heading = given.tables + 2 + 4 * kind;
      slot.size = heading[0], slot.tries = heading[1], slot.groups = heading[2];
      slot.problem = number, slot.space = heading[3], slot.phase = kChecking;
      slot.wanted = 1, slot.told = slot.evaluations = 0;
    }
  }
}

__device__ inline Search search_of(Slot& slot, const Vectors& at, const Arguments& given) {
  const Shape& shape = given.shape;
  const int size = slot.size;
  const double* space = given.tables + slot.space;
  const double* warm_start =
      given.own_starts + slot.problem * (shape.warm_starts + shape.own_starts) * shape.width;
  const Problem problem{space, space + size, space + 2 * size, space + 3 * size, space + 4 * size,
                        warm_start, warm_start + shape.warm_starts * shape.width,
                        given.optima + slot.problem * shape.columns()};
  return {slot, at, problem, shape, given.tables[0], given.tables[1]};
}

// A full step usually gains, so the stencil about its end is evaluated in the same round.
__device__ inline bool looks_ahead(const Slot& slot) {
  return slot.phase == kStepping && slot.attempt == 0 && !slot.has_converged;
}

__device__ inline int requests_of(const Slot& slot) {
  return slot.phase == kIdle ? 0 : slot.wanted + (looks_ahead(slot) ? probes(slot) : 0);
}

__device__ inline const double* start_of(const Search& search, int index) {
  const Slot& slot = search.slot;
  if (slot.phase == kWarming) return search.problem.warm_start;
  if (index < slot.tries) return search.problem.tries + index * (slot.size + 1) + 1;
  index -= slot.tries;
  for (int start = 0; start < search.shape.own_starts; ++start)
    if (search.has_own_start(start) && index-- == 0)
      return search.problem.own_starts + start * search.shape.width;
  return nullptr;
}

// Write the point of the phase's request `index`, and return its purpose.
__device__ inline int ask(const Search& search, int index, double* point) {
  const Slot& slot = search.slot;
  const Vectors& at = search.at;
  const int size = slot.size, phase = slot.phase;
  if (phase == kBounding) {
    copy(point, at.best_point, size);
    point[slot.coordinate] = search.problem.nearest_bound(slot.coordinate, point[slot.coordinate]);
    return kStep;
  }
  if (phase < kProbing) {
    if (const double* start = start_of(search, index)) copy(point, start, size);
    if (phase == kChecking) copy(at.best_point, point, size);
    return phase == kChecking ? kCheck : kStart;
  }
  copy(point, phase == kReporting ? at.best_point : at.point, size);
  if (phase == kStepping) {
    const double share = step_share(slot.attempt, index);
#pragma unroll 1
    for (int i = 0; i < size; ++i) point[i] += share * at.step[i];
    if (index < slot.wanted) return kStep;
  }
  const double* basis = phase == kReporting ? at.best_basis : at.basis;
  const auto [first, second, sign] = stencil_axes(index - (phase != kProbing), size);
#pragma unroll 1
  for (int i = 0; i < size && first >= 0; ++i)
    point[i] += sign * (basis[first * (size + 1) + i] + (second >= 0 ? basis[second * (size + 1) + i] : 0));
  return phase == kReporting && second < 0 ? kReport : kProbe;
}

// Starts and steps compete for one place, so their lanes must call this in turn.
__device__ inline void tell(const Search& search, int index, double value, const double* point,
                            const double* report) {
  Slot& slot = search.slot;
  const Vectors& at = search.at;
  const int size = slot.size, phase = slot.phase, reported = search.shape.reported;
  if (phase == kProbing || index >= slot.wanted) {
    at.values[index - (phase == kStepping)] = value;
  } else if (phase == kChecking || phase == kReporting) {
    at.values[index] = value;
    if (index <= 2 * size) copy(at.reports + (1 + index) * reported, report, reported);
    if (index == 0) copy(at.reports, report + reported, reported);
  } else if (phase == kScreening) {
    const int group = index < slot.tries ? int(search.problem.tries[index * (size + 1)])
                                         : slot.groups + index - slot.tries;
    if (at.start_values[group] < value && value < infinity()) {
      at.start_values[group] = value;
      copy(at.start_points + group * size, point, size);
    }
  } else if (slot.trial_value < value && value < infinity()) {
    slot.trial_value = value;
    if (phase == kStepping) slot.share = step_share(slot.attempt, index);
    copy(at.trial, point, size);
  }
}

// `objective(problem, purpose, point, report)` returns a value, or a status for kCheck.
// The whole warp stays in the loop together, so that its teams evaluate in step.
template <class Objective>
__device__ void maximize(const Arguments& given, Objective objective) {
  const int lane = threadIdx.x % kTeam, doubles = kSlotDoubles + given.shape.doubles;
  double* memory = given.workspace ? given.workspace + global_thread() / kTeam * doubles
                                   : team_states + threadIdx.x / kTeam * doubles;
  Slot& slot = *reinterpret_cast<Slot*>(memory);
  const u32 earlier_lanes = team_mask<kTeam>() & ((1u << threadIdx.x % kWarp) - 1);
  if (lane == 0) slot.phase = kIdle, take(slot, given);

  while (true) {
    __syncwarp();
    const int requests = requests_of(slot), index = requests ? slot.told + lane : 0;
    const bool is_active = index < requests;
    if (!__ballot_sync(kWholeWarp, is_active)) return;

    double point[SEARCH_WIDTH] = {}, report[2 * SEARCH_REPORTED], value = 0;
    int purpose = kProbe;
    if (is_active) {
      purpose = ask(search_of(slot, Vectors(memory + kSlotDoubles, given.shape), given), index, point);
      if (purpose == kCheck || purpose == kReport)
#pragma unroll 1
        for (int column = 0; column < 2 * given.shape.reported; ++column) report[column] = 0;
    }
    __syncwarp();
    if (is_active) value = objective(slot.problem, purpose, point, report);

    const Vectors at(memory + kSlotDoubles, given.shape);
    const bool competes = purpose == kStart || purpose == kStep;
    for (bool is_waiting = is_active; u32 waiting = __ballot_sync(kWholeWarp, is_waiting);) {
      if (is_waiting && !(competes && waiting & earlier_lanes)) {
        tell(search_of(slot, at, given), index, value, point, report);
        is_waiting = false;
      }
      __syncwarp();
    }
    if (lane == 0 && is_active && (slot.told += kTeam) >= requests) {
      slot.evaluations += slot.wanted;
      search_of(slot, at, given).proceed();
      take(slot, given);
    }
  }
}

}  // namespace optimize
