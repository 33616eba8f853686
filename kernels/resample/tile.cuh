// A tile is (data sets or 1, groups of lanes, units, lanes), so a warp reads a row together.
#include "common/types.cuh"

// Where one replicate's cell for unit 0 lies. Those of the later units follow kWarp apart.
__device__ inline i64 first_cell(i64 data_set, i64 replicate, i64 replicates, i64 units) {
  const i64 groups = (replicates + kWarp - 1) / kWarp;
  return (data_set * groups + replicate / kWarp) * units * kWarp + replicate % kWarp;
}

// One replicate's cells, by unit.
template <typename Cell>
struct Column {
  Cell* top;
  __device__ Cell& operator[](i64 unit) const { return top[unit * kWarp]; }
};
