// Packed calls as a dense matrix with a row for each marker, for the products that BLAS takes.
#include "common/types.cuh"

// Each call's copies - 1 - centre, or 0 if it is missing.
template <typename Real>
__global__ void unpack(const u64* __restrict__ words, i64 length,
                       const double* __restrict__ centres, i64 markers, i64 animals,
                       Real* __restrict__ out) {
  const i64 marker = global_thread() / animals, animal = global_thread() % animals;
  if (marker >= markers) return;
  const int code = words[marker * length + animal / 32] >> animal % 32 * 2 & 3;
  out[global_thread()] = code == 2 ? 0 : Real((code == 3 ? -1 : code) - centres[marker]);
}
