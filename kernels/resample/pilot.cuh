// A few values, one to each lane of a warp, that show where the bulk of many lies.
#include "common/types.cuh"

// Only the finite values count.
struct Pilot {
  double value;
  int rank = 0, size;

  __device__ explicit Pilot(double given) : value(isfinite(given) ? given : not_a_number()) {
    size = __popc(__ballot_sync(kWholeWarp, isfinite(value)));
    for (int lane = 0; lane < kWarp; ++lane) {
      const double other = __shfl_sync(kWholeWarp, value, lane);
      rank += other < value || (other == value && lane < threadIdx.x % kWarp);
    }
  }

  // The value of that rank, or NaN if there is none.
  __device__ double at(int wanted) const {
    const u32 holder = __ballot_sync(kWholeWarp, isfinite(value) && rank == wanted);
    const double held = __shfl_sync(kWholeWarp, value, __popc(holder - 1) % kWarp);
    return holder ? held : not_a_number();
  }
};
