// Laplace's approximation to a GLMM's likelihood and its gradient, a point to a thread: the twin of
// laplace/cpu.py. laplace/tables.py describes the arrays. All threads take the same steps, so a warp
// reads each step once.
#include "mixed/families.cuh"

constexpr int kThreads = 64, kMaxIterations = 40;
constexpr double kTolerance = 3e-5;

struct Layout {
  int gradient, loadings, solved, mode, step, factor, inverse, eta, score, weight, spare, size;
};

struct Evaluation {
  int records, fixed, link_count, updates, loadings, columns;
  Layout at;
  const double *design, *offset, *covariates;
  const int *unknowns, *pairs, *links, *starts, *rows;
  const double* prior;
  const int* targets;
  double* first;

  // The numbers of a block's threads are interleaved, so that accesses coalesce.
  __device__ double& memory(int slot) const { return first[i64(slot) * kThreads]; }
  __device__ int unknown(int record, int j) const { return unknowns[i64(record) * loadings + j]; }
  __device__ double covariate(int record, int link) const {
    return covariates[i64(record) * loadings + links[3 * link + 1]];
  }
  __device__ const int* pairs_of(int record) const {
    return pairs + i64(record) * (loadings * (loadings + 1) / 2);
  }
  __device__ void clear(int start, int stop) const {
    for (int slot = start; slot < stop; ++slot) memory(slot) = 0;
  }

  __device__ double predictor(int record, int vector) const {
    double total = 0;
    for (int link = 0; link < link_count; ++link)
      total += memory(links[3 * link + 2]) * covariate(record, link) *
               memory(vector + unknown(record, links[3 * link]));
    return total;
  }

  __device__ void set_loadings(int record) const {
    clear(at.loadings, at.mode);
    for (int link = 0; link < link_count; ++link)
      memory(at.loadings + links[3 * link]) += memory(links[3 * link + 2]) * covariate(record, link);
  }

  // The records of one response are `stride` apart.
  __device__ double assemble(int link, const double* successes, const double* failures, i64 stride,
                             double share) const {
    double value = 0;
    clear(at.step, at.factor);
    for (int column = 0; column < columns; ++column) {
      const double mode = memory(at.mode + column);
      for (int entry = starts[column]; entry < starts[column + 1]; ++entry) {
        const int row = rows[entry];
        memory(at.factor + entry) = prior[entry];
        if (prior[entry] == 0) continue;
        memory(at.step + row) -= prior[entry] * mode;
        if (row != column) memory(at.step + column) -= prior[entry] * memory(at.mode + row);
      }
      value += mode * memory(at.step + column) / 2;
    }
    for (int record = 0; record < records; ++record) {
      const double eta = memory(at.eta + record) += share * memory(at.spare + record);
      const Derivatives own =
          of_record(link, successes[record * stride], failures[record * stride], eta);
      value += own.loglik;
      memory(at.score + record) = own.score, memory(at.weight + record) = own.weight;
      memory(at.spare + record) = own.weight_derivative;
      set_loadings(record);
      const int* pair = pairs_of(record);
      for (int j = 0; j < loadings; ++j) {
        const double loading = memory(at.loadings + j);
        memory(at.step + unknown(record, j)) += loading * own.score;
        for (int k = 0; k <= j; ++k)
          memory(at.factor + *pair++) += loading * own.weight * memory(at.loadings + k);
      }
    }
    return value;
  }

  __device__ double factorise() const {
    const int* target = targets;
    double log_determinant = 0;
    for (int column = 0; column < columns; ++column) {
      const int start = at.factor + starts[column], stop = at.factor + starts[column + 1];
      const double pivot = memory(start), inverse = memory(start) = 1 / pivot;
      log_determinant += pivot > 0 && pivot < infinity() ? log(pivot) : not_a_number();
      for (int i = start + 1; i < stop; ++i) {
        const double multiplier = memory(i) * inverse;
        for (int j = i; j < stop; ++j) memory(at.factor + *target++) -= multiplier * memory(j);
        memory(i) = multiplier;
      }
    }
    return log_determinant;
  }

  __device__ void solve() const {
    for (int column = 0; column < columns; ++column) {
      const double value = memory(at.step + column);
      for (int entry = starts[column] + 1; entry < starts[column + 1]; ++entry)
        memory(at.step + rows[entry]) -= value * memory(at.factor + entry);
      memory(at.step + column) = value * memory(at.factor + starts[column]);
    }
    for (int column = columns - 1; column >= 0; --column) {
      double value = memory(at.step + column);
      for (int entry = starts[column] + 1; entry < starts[column + 1]; ++entry)
        value -= memory(at.factor + entry) * memory(at.step + rows[entry]);
      memory(at.step + column) = value;
    }
  }

  __device__ double find_mode(int link, const double* successes, const double* failures,
                              i64 stride) const {
    for (int record = 0; record < records; ++record) {
      double eta = predictor(record, at.mode) + offset[record];
      for (int i = 0; i < fixed; ++i) eta += memory(i) * design[i64(record) * fixed + i];
      memory(at.eta + record) = eta, memory(at.spare + record) = 0;
    }
    double share = 0, longest = 1;
    for (int iteration = 0; iteration < kMaxIterations; ++iteration) {
      double value = assemble(link, successes, failures, stride, share);
      value -= factorise() / 2;
      if (!(longest > kTolerance)) return value;
      solve();
      longest = 0;
      for (int record = 0; record < records; ++record)
        longest = fmax(longest, fabs(memory(at.spare + record) = predictor(record, at.step)));
      share = longest > FULL_MOVE ? fmax(log1p(longest), FULL_MOVE) / longest : 1;
      for (int j = 0; j < columns; ++j) memory(at.mode + j) += share * memory(at.step + j);
    }
    return not_a_number();
  }

  __device__ void invert() const {
    const int* target = targets + updates;
    clear(at.inverse, at.eta);
    for (int column = columns - 1; column >= 0; --column) {
      const int start = starts[column], stop = starts[column + 1];
      for (int i = stop - 1; i > start; --i) {
        target -= stop - i;
        const double multiplier = memory(at.factor + i);
        double total = multiplier * memory(at.inverse + *target);
        for (int j = i + 1; j < stop; ++j) {
          const double known = memory(at.inverse + target[j - i]);
          total += known * memory(at.factor + j);
          memory(at.inverse + j) -= known * multiplier;
        }
        memory(at.inverse + i) = -total;
      }
      double diagonal = memory(at.factor + start);
      for (int i = start + 1; i < stop; ++i)
        diagonal -= memory(at.factor + i) * memory(at.inverse + i);
      memory(at.inverse + start) = diagonal;
    }
  }

  __device__ void differentiate() const {
    clear(at.gradient, at.loadings);
    clear(at.step, at.factor);
    for (int record = 0; record < records; ++record) {
      set_loadings(record);
      const int* pair = pairs_of(record);
      for (int j = 0; j < loadings; ++j)
        for (int k = 0; k <= j; ++k) {
          const double entry = memory(at.inverse + *pair++);
          memory(at.solved + j) += entry * memory(at.loadings + k);
          if (k < j) memory(at.solved + k) += entry * memory(at.loadings + j);
        }
      double leverage = 0;
      for (int j = 0; j < loadings; ++j) leverage += memory(at.loadings + j) * memory(at.solved + j);
      const double pull = memory(at.spare + record) *= -leverage / 2;
      for (int j = 0; j < loadings; ++j)
        memory(at.step + unknown(record, j)) += pull * memory(at.loadings + j);
      for (int link = 0; link < link_count; ++link)
        memory(at.gradient + links[3 * link + 2]) -= memory(at.weight + record) *
            covariate(record, link) * memory(at.solved + links[3 * link]);
    }
    solve();
    for (int record = 0; record < records; ++record) {
      const double score = memory(at.score + record);
      const double carried = memory(at.weight + record) * predictor(record, at.step);
      const double by_eta = score + memory(at.spare + record) - carried;
      for (int i = 0; i < fixed; ++i)
        memory(at.gradient + i) += by_eta * design[i64(record) * fixed + i];
      for (int link = 0; link < link_count; ++link) {
        const int j = unknown(record, links[3 * link]);
        memory(at.gradient + links[3 * link + 2]) +=
            (by_eta * memory(at.mode + j) + score * memory(at.step + j)) * covariate(record, link);
      }
    }
  }
};

__global__ void __launch_bounds__(kThreads, 4)
    evaluate_laplace(Longs<6> sizes, Longs<12> layout, const double* design, const double* offset,
                     const double* covariates, const int* unknowns, const int* pairs,
                     const int* links, const int* starts, const int* rows, const double* prior,
                     const int* targets, const double* successes, const double* failures,
                     double* modes, const i64* responses, const double* points, int link,
                     int keeps_modes, double* workspace, double* out) {
  const auto start = [&](int array) { return int(layout.at[array]); };
  const Layout at{start(0), start(1), start(2), start(3), start(4),  start(5),
                  start(6), start(7), start(8), start(9), start(10), start(11)};
  const int width = at.gradient, columns = at.step - at.mode;
  double* first = workspace + i64(blockIdx.x) * at.size * kThreads + threadIdx.x;
  const Evaluation evaluation{int(sizes.at[0]), int(sizes.at[1]), int(sizes.at[2]), int(sizes.at[3]),
                              at.solved - at.loadings, columns, at, design, offset, covariates,
                              unknowns, pairs, links, starts, rows, prior, targets, first};
  for (i64 row = global_thread(); row < sizes.at[5]; row += grid_threads()) {
    const i64 response = responses[row];
    double *mode = modes + response * columns, *result = out + row * (1 + width);
    for (int i = 0; i < width; ++i) evaluation.memory(i) = points[row * width + i];
    for (int j = 0; j < columns; ++j) evaluation.memory(at.mode + j) = mode[j];
    const double value = result[0] =
        evaluation.find_mode(link, successes + response, failures + response, sizes.at[4]);
    evaluation.invert();
    evaluation.differentiate();
    for (int i = 0; i < width; ++i) result[1 + i] = evaluation.memory(at.gradient + i);
    if (keeps_modes && value == value)
      for (int j = 0; j < columns; ++j) mode[j] = evaluation.memory(at.mode + j);
  }
}
