// Each series' candidate of least AICc: the twin of `choose` in ets/cpu/fit.py.
#include "kalman/ets/tables.cuh"
#include "kalman/statuses.cuh"

using namespace ets;

constexpr int kFigures = 4;  // The status, value, iterations and evaluations that start an optimum.

__global__ void choose_candidates(const double* optima, int columns, int choices,
                                  const double* facts, i64 count, int width, double* table) {
  const i64 series = global_thread();
  if (series >= count) return;
  optima += series * choices * columns, facts += series * kFacts;
  int best = -1;
  double min_aicc = infinity();
  for (int number = 0; number < choices; ++number)
    if (const double aicc = optima[number * columns + kFigures + width + kAicc]; aicc < min_aicc)
      best = number, min_aicc = aicc;
  const double* optimum = optima + max(best, 0) * columns;
  double *row = table + series * (2 * width + 4), *figures = row + 2 * width;
  for (int column = 0; column < 2 * width; ++column)
    row[column] = best >= 0 ? optimum[kFigures + column] : not_a_number();
  row[width + kTraits] = facts[kFlags], row[width + kCandidate] = best;
  figures[0] = best >= 0 ? optimum[1] - facts[kCount] * log(facts[kUnit]) : not_a_number();
  figures[1] = facts[kCount], figures[2] = optimum[2];
  figures[3] = best >= 0 ? optimum[0] : double(fit_status::kTooShort);
}
