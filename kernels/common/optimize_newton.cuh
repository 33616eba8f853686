// One climb by Newton's method: the twin of gpustat/_core/optimize/newton.py, which explains it.
#include "common/optimize_algebra.cuh"
#include "common/optimize_state.cuh"

namespace optimize {

constexpr int kMaxIterations = 150, kMaxFailures = 4, kMinSecantSize = 5, kAttempts = 3;
constexpr double kCurvature = 1e-4, kStuck = 50, kFirstStep = 1e-3, kReach = 0.03, kRetreat = 0.03;
constexpr double kStalled = 3e-4;

// Attempt k of the line search has 2^k trials.
__device__ inline double step_share(int attempt, int index) {
  if (attempt < 2) return attempt == 0 ? 1 : index == 0 ? 0.4 : 0.12;
  return index == 0 ? 3e-2 : index == 1 ? 6e-3 : index == 2 ? 1e-3 : 1e-4;
}

__device__ inline int probes(const Slot& slot) {
  return 2 * slot.size + (slot.age ? 0 : slot.size * (slot.size - 1) / 2);
}

struct Newton {
  Slot& slot;
  const Vectors& at;
  const double* strides;
  double tolerance;
  int size;

  __device__ double* axis_at(int axis) const { return at.basis + axis * (size + 1); }
  __device__ double curvature_of(int axis) const { return at.hessian[axis * (size + 1)]; }

  __device__ void scale(int axis, double factor) const {
#pragma unroll 1
    for (int i = 0; i < size; ++i) axis_at(axis)[i] *= factor;
  }

  __device__ double length_of(int axis) const {
    double length = 0;
#pragma unroll 1
    for (int i = 0; i < size; ++i) length = fmax(length, fabs(axis_at(axis)[i]) / strides[i]);
    return length;
  }

  __device__ int begin() const {
    for (int axis = 0; axis < size; ++axis)
#pragma unroll 1
      for (int i = 0; i < size; ++i) axis_at(axis)[i] = kFirstStep * fmin(strides[i], 1.0) * (i == axis);
    slot.iterations = slot.failures = slot.stalls = slot.age = 0;
    slot.reach = kReach, slot.max_growth = 1e3, slot.has_converged = size == 0, slot.is_probed = false;
    return size ? kProbing : kClimbed;
  }

  __device__ int choose_step() const {
    slot.is_sharp = slot.is_concave = slot.has_moved = slot.is_probed = false;
    if (retreat()) return kIterated;
#pragma unroll 1
    for (int axis = 0; axis < size; ++axis)
      axis_at(axis)[size] = (at.values[axis] - at.values[size + axis]) / 2, at.step[axis] = 0;
    second_differences(at.hessian, at.values, slot.value, size, slot.wanted);
    if (slot.age) update_axes();
    else diagonalize(at.hessian, size, at.basis, size + 1, 1e-4);

    bool is_sharp = true, is_saddle = false;
    double gain = 0, longest = 0;
    for (int axis = 0; axis < size; ++axis) {
      const double length = length_of(axis), gradient = axis_at(axis)[size];
      const double curvature = fmax(fabs(curvature_of(axis)), kFlat);
      double step = gradient / curvature;
      gain += gradient * step / 2;
      if (curvature_of(axis) < -kFlat)
        is_saddle = true, step = copysign(fabs(step) + 1 / sqrt(curvature), gradient);
      if (fabs(step) * length > 1) step = copysign(1 / length, step);
      const bool is_resolved = curvature > 1e-3 * kCurvature || length > slot.reach / 10;
      is_sharp &= is_resolved && curvature < 1e2 * kCurvature;
      double growth = sqrt(kCurvature / fmax(curvature, kCurvature * gradient * gradient));
      growth = fmin(fmax(growth, 1e-3), fmin(slot.max_growth, slot.reach / length));
#pragma unroll 1
      for (int i = 0; i < size; ++i) at.step[i] += step * axis_at(axis)[i];
      scale(axis, growth);
      at.last_step[axis] = step / growth, at.last_gradient[axis] = gradient * growth;
      longest = fmax(longest, length);
    }

    slot.is_sharp = is_sharp && !slot.age, slot.gain = gain, slot.longest = longest;
    slot.is_concave = slot.is_sharp && !is_saddle;
    slot.has_converged = slot.is_concave && gain < tolerance;
    const bool is_secant_enough = size >= kMinSecantSize && is_sharp && !is_saddle && gain > tolerance;
    slot.age = is_secant_enough && slot.age < size ? slot.age + 1 : 0;
    slot.attempt = 0;
    return kStepping;
  }

  __device__ bool retreat() const {
    int first_lost = 0;
    while (first_lost < slot.wanted && is_finite(at.values[first_lost])) ++first_lost;
    if (first_lost == slot.wanted) return false;
    for (int axis = 0; axis < size; ++axis)
      if (first_lost >= 2 * size || !is_finite(at.values[axis] + at.values[size + axis]))
        scale(axis, kRetreat);
    return true;
  }

  __device__ void update_axes() const {
    double secant = 0, expected = 0;
#pragma unroll 1
    for (int axis = 0; axis < size; ++axis) {
      at.last_gradient[axis] -= axis_at(axis)[size];
      secant += at.last_step[axis] * at.last_gradient[axis];
      expected += at.last_step[axis] * at.last_step[axis] * fabs(curvature_of(axis));
    }
    if (!(0.01 * expected < secant && secant < 100 * expected)) return;
    for (int i = 0; i <= size; ++i) {
      double sum = 0;
#pragma unroll 1
      for (int axis = 0; axis < size; ++axis) sum += at.last_step[axis] * axis_at(axis)[i];
      at.trial[i] = sum;
    }
    for (int axis = 0; axis < size; ++axis) {
      const double weight = at.last_step[axis] * fabs(curvature_of(axis)) / sqrt(secant * expected) -
                            at.last_gradient[axis] / secant;
#pragma unroll 1
      for (int i = 0; i <= size; ++i) axis_at(axis)[i] += weight * at.trial[i];
    }
  }

  __device__ int take_step() const {
    if (slot.trial_value > slot.value + kFlat / 100) {
      slot.is_probed = slot.attempt == 0;
#pragma unroll 1
      for (int i = 0; i < size; ++i) {
        at.last_step[i] *= slot.share;
        const double moved = at.point[i] + slot.share * at.step[i] - at.trial[i];
        if (fabs(moved) > kFlat) slot.age = 0;
        if (moved != 0) slot.is_probed = false;
        at.point[i] = at.trial[i];
      }
      if (slot.trial_value - slot.value > kStalled * (slot.best_value - slot.value)) slot.stalls = 0;
      slot.value = slot.trial_value, slot.has_moved = true;
      return kIterated;
    }
    return ++slot.attempt == kAttempts || slot.has_converged ? kIterated : kStepping;
  }

  __device__ int end_iteration() const {
    ++slot.iterations, ++slot.stalls;
    if (slot.has_moved) {
      slot.failures = 0;
    } else {
      slot.age = 0, slot.max_growth = fmax(sqrt(slot.max_growth), 3.0);
      if (slot.is_sharp) {
        ++slot.failures;
        slot.has_converged |= slot.gain < kStuck * tolerance;
        slot.reach = slot.longest / 4;
        for (int axis = 0; axis < size; ++axis) scale(axis, fmin(slot.reach / length_of(axis), 1.0));
      }
    }
    const bool is_spent = slot.failures >= kMaxFailures || slot.iterations >= kMaxIterations;
    return slot.has_converged || is_spent || is_futile() ? kClimbed : kProbing;
  }

  __device__ bool is_futile() const {
    if (!slot.best_has_converged) return false;
    const double drop = slot.best_value - slot.value;
    if (slot.stalls > kMaxFailures && drop > 1e-3) return true;
    if (slot.is_concave && slot.gain < 0.1 && drop > 0.1 + 10 * slot.gain) return true;
    double predicted = 0;
    for (int axis = 0; axis < size; ++axis) {
      double offset = 0;
#pragma unroll 1
      for (int i = 0; i < size; ++i)
        offset += at.inverse[axis * size + i] * (at.point[i] - at.best_point[i]);
      predicted += kCurvature / 2 * offset * offset;
    }
    return predicted < 0.5 && fabs(drop - predicted) < 0.3 * predicted + 1e-6;
  }
};

}  // namespace optimize
