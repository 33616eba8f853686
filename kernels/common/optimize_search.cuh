// A problem's whole search: the twin of gpustat/_core/optimize/search.py, which explains it.
#include "common/optimize_newton.cuh"

namespace optimize {

constexpr double kSameValue = 1e-6;

// Pointers to what is given for one problem, and to its row of the optima.
struct Problem {
  const double *strides, *bounds, *periods, *parameters, *tries, *warm_start, *own_starts;
  double* optimum;

  __device__ double nearest_bound(int coordinate, double position) const {
    const double bound = bounds[coordinate], period = periods[coordinate];
    return period < infinity() ? fma(floor((position - bound) / period + 0.5), period, bound) : bound;
  }
};

struct Search {
  Slot& slot;
  const Vectors& at;
  Problem problem;
  const Shape& shape;
  double tolerance, hopeless;

  // Go from a phase whose requests are all answered to the next that has some, or to kIdle.
  __device__ void proceed() const {
    const Newton newton{slot, at, problem.strides, tolerance, slot.size};
    for (int phase = slot.phase;;) {
      switch (phase) {
        case kProbing: phase = newton.choose_step(); break;
        case kStepping: phase = newton.take_step(); break;
        case kIterated: phase = newton.end_iteration(); break;
        case kNewClimb:
          copy(at.point, at.trial, slot.size);
          slot.value = slot.trial_value;
          phase = newton.begin();
          break;
        case kClimbed: phase = after_climb(); break;
        case kChecking: phase = after_check(); break;
        case kWarming:
          slot.stage = kWarming;
          phase = slot.trial_value > -infinity() ? kNewClimb : kScreening;
          break;
        case kScreening:
        case kNextStart: phase = next_start(); break;
        case kNextBound: phase = next_bound(); break;
        case kBounding: phase = after_bound(); break;
        default: phase = finish();
      }
      if (phase > kReporting) continue;
      slot.phase = phase, slot.told = 0, slot.trial_value = -infinity();
      slot.wanted = requests();
      if (phase == kProbing && slot.is_probed) slot.evaluations += slot.wanted;
      else if (slot.wanted) return;
    }
  }

  __device__ bool has_own_start(int start) const {
    return problem.own_starts[start * shape.width] == problem.own_starts[start * shape.width];
  }

  __device__ bool wants_errors() const { return shape.errors && slot.best_value > -infinity(); }

  __device__ int requests() const {
    if (slot.phase == kProbing) return probes(slot);
    if (slot.phase == kStepping) return 1 << slot.attempt;
    if (slot.phase == kReporting && wants_errors()) return 1 + slot.size * (slot.size + 1);
    if (slot.phase != kScreening) return 1;
    int count = slot.tries;
#pragma unroll 1
    for (int start = 0; start < shape.own_starts; ++start) count += has_own_start(start);
#pragma unroll 1
    for (int group = 0; group < shape.groups; ++group) at.start_values[group] = -infinity();
    return count;
  }

  __device__ int after_check() const {
    if (at.values[0] != 0) {
      problem.optimum[0] = at.values[0];
      copy(problem.optimum + kFigures, at.reports + shape.reported, shape.reported);
      return kIdle;
    }
    slot.best_value = -infinity(), slot.best_has_converged = false, slot.best_iterations = 0;
    slot.coordinate = -1, slot.may_climb = true, slot.has_improved = false;
    return shape.warm_starts && problem.warm_start[0] == problem.warm_start[0] ? kWarming : kScreening;
  }

  __device__ int next_start() const {
    int chosen = -1;
    double value = slot.best_has_converged ? slot.best_value - hopeless : -infinity();
#pragma unroll 1
    for (int group = 0; group < shape.groups; ++group)
      if (at.start_values[group] > value) chosen = group, value = at.start_values[group];
    if (chosen < 0) return kNextBound;
    copy(at.trial, at.start_points + chosen * slot.size, slot.size);
    slot.trial_value = value, slot.stage = kScreening, at.start_values[chosen] = -infinity();
    return kNewClimb;
  }

  __device__ int after_climb() const {
    const int size = slot.size;
    const bool is_surer = slot.has_converged && !slot.best_has_converged;
    if (slot.value > slot.best_value + (is_surer ? -kSameValue : kSameValue)) {
      copy(at.best_point, at.point, size);
      copy(at.best_basis, at.basis, size * (size + 1));
      invert_basis(at.inverse, at.basis, size);
      slot.best_value = slot.value, slot.best_iterations = slot.iterations;
      slot.best_has_converged = slot.has_converged, slot.has_improved = slot.stage == kBounding;
    }
    if (slot.stage == kScreening) return kNextStart;
    return slot.stage == kWarming && !slot.has_converged ? kScreening : kNextBound;
  }

  __device__ int next_bound() const {
    while (wants_errors()) {
      if (++slot.coordinate < slot.size) {
        if (is_finite(problem.bounds[slot.coordinate])) return kBounding;
      } else if (slot.may_climb && slot.has_improved) {
        slot.coordinate = -1, slot.may_climb = false;
      } else {
        break;
      }
    }
    return kReporting;
  }

  __device__ int after_bound() const {
    const double gain = slot.trial_value - slot.best_value;
    if (-kSameValue / 10 < gain && gain < 10 * kSameValue) {
      copy(at.best_point, at.trial, slot.size);
      slot.best_value = slot.trial_value;
    } else if (slot.may_climb && gain > -1) {
      slot.stage = kBounding;
      return kNewClimb;
    }
    return kNextBound;
  }

  __device__ int finish() const {
    double* optimum = problem.optimum;
    const int reported = shape.reported;
    optimum[0] = slot.best_has_converged ? kConverged : kNotConverged;
    optimum[2] = slot.best_iterations, optimum[3] = slot.evaluations;
    copy(optimum + kFigures, at.reports + reported, reported);
    if (slot.best_value > -infinity()) {
      optimum[1] = slot.best_value;
      copy(optimum + kFigures + 2 * reported, at.best_point, slot.size);
      if (shape.errors) standard_errors(optimum + kFigures + reported);
    }
    return kIdle;
  }

  __device__ void standard_errors(double* errors) const {
    const int size = slot.size, reported = shape.reported;
    double *slopes = at.reports + 2 * reported, total = 0;
#pragma unroll 1
    for (int index = 0; index < slot.wanted; ++index) total += at.values[index];
    second_differences(at.hessian, at.values + 1, at.values[0], size, slot.wanted - 1);
#pragma unroll 1
    for (int index = 0; index < size * reported; ++index)
      slopes[index] = (slopes[index] - slopes[size * reported + index]) / 2;
    diagonalize(at.hessian, size, slopes, reported, 1e-8);
    for (int column = 0; column < reported; ++column) {
      double variance = 0, flat_part = 0;
#pragma unroll 1
      for (int axis = 0; axis < size; ++axis) {
        const double curvature = is_finite(total) ? at.hessian[axis * (size + 1)] : 0;
        const double slope = slopes[axis * reported + column];
        const double part = slope * slope / fmax(curvature, kFlat);
        variance += part, flat_part += part * (curvature <= kFlat);
      }
      if (flat_part <= variance / 2) errors[column] = sqrt(variance + at.reports[column]);
    }
#pragma unroll 1
    for (int i = 0; i < size; ++i)
      if (at.best_point[i] == problem.nearest_bound(i, at.best_point[i]) && problem.parameters[i] >= 0)
        errors[int(problem.parameters[i])] = not_a_number();
  }
};

}  // namespace optimize
