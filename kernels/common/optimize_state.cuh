// What a search remembers between requests: the twin of gpustat/_core/optimize/state.py.
#include "common/types.cuh"

namespace optimize {

enum Purpose { kCheck, kStart, kStep, kProbe, kReport };
enum Status { kSkipped = -1, kConverged, kNotConverged };
constexpr int kFigures = 4;  // A row of the optima: status, value, iterations, evaluations, ...

// The phases that wait for values, and then those that pass at once.
enum Phase {
  kIdle, kChecking, kWarming, kScreening, kProbing, kStepping, kBounding, kReporting,
  kNextStart, kNewClimb, kIterated, kClimbed, kNextBound
};

struct Slot {
  i64 problem;
  double value, trial_value, best_value, share, gain, reach, max_growth, longest;
  int size, space, tries, groups, phase, stage, wanted, told, evaluations;
  int iterations, failures, stalls, attempt, age, best_iterations, coordinate;
  bool is_sharp, is_concave, has_moved, has_converged, best_has_converged, may_climb, has_improved;
  bool is_probed;  // Whether spare lanes have already evaluated the stencil about the new point.
};
constexpr int kSlotDoubles = 20;
static_assert(sizeof(Slot) <= 8 * kSlotDoubles);

struct Shape {
  i64 problems;
  int width, reported, own_starts, warm_starts, groups, errors, doubles;

  __device__ Shape(const Longs<8>& s)
      : problems(s.at[0]), width(s.at[1]), reported(s.at[2]), own_starts(s.at[3]),
        warm_starts(s.at[4]), groups(s.at[5]), errors(s.at[6]), doubles(s.at[7]) {}
  __device__ int columns() const { return kFigures + 2 * reported + width; }
};

// A basis has a row for each axis, with its gradient last.
struct Vectors {
  double *point, *step, *trial, *best_point, *last_step, *last_gradient;
  double *basis, *best_basis, *inverse, *hessian, *values, *start_values, *start_points, *reports;

  __device__ Vectors(double* memory, const Shape& shape) {
    const int row = shape.width + 1, matrix = shape.width * row;
    point = memory, step = point + row, trial = step + row, best_point = trial + row;
    last_step = best_point + row, last_gradient = last_step + row, basis = last_gradient + row;
    best_basis = basis + matrix, inverse = best_basis + matrix, hessian = inverse + matrix;
    values = hessian + matrix, start_values = values + matrix + 1;
    start_points = start_values + shape.groups, reports = start_values + shape.groups * row;
  }
};

}  // namespace optimize
