// Single draws from the random streams: the twin of gpustat/_core/variates.py.
#include "common/normals.cuh"

// One block of one replicate's stream. Each draw takes the next attempt.
struct Source {
  Stream stream;
  u32 block, attempt = 0;

  __device__ double2 uniform_pair() {
    const Words bits = stream.philox(block, attempt++);
    return {open_uniform(bits.word[0], bits.word[1]), open_uniform(bits.word[2], bits.word[3])};
  }

  __device__ double uniform() { return uniform_pair().x; }

  __device__ double normal() {
    const double2 pair = uniform_pair();
    double sine, cosine;
    sincospi(2 * pair.y - 1, &sine, &cosine);
    return sqrt(-2 * log(pair.x)) * cosine;
  }

  // With a scale of 1 and any positive shape, by Marsaglia and Tsang's (2000) method.
  __device__ double gamma(double shape) {
    const double centre = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
    while (true) {
      const double z = normal(), root = 1 + z / sqrt(9 * centre), cube = root * root * root;
      const double2 pair = uniform_pair();
      if (root > 0 && log(pair.x) < z * z / 2 + centre * (1 - cube + log(cube)))
        return centre * cube * (shape < 1 ? exp(log(pair.y) / shape) : 1);
    }
  }
};

__device__ inline double upper_tail(double z) { return 0.5 * erfc(z * 0.7071067811865476); }

// The truncated normal draw that has this uniform `share` above it, from the nearer tail. The
// normal quantile is Abramowitz and Stegun's 26.2.23, refined by a step of Halley's method.
__device__ inline double normal_between(double low, double high, double share) {
  const bool is_upper = low > -high;
  const double near = is_upper ? low : -high, far = is_upper ? high : -low, beyond = upper_tail(far);
  const double above = beyond + (is_upper ? share : 1 - share) * (upper_tail(near) - beyond);
  const double tail = max(min(above, 1 - above), 1e-300), t = sqrt(-2 * log(tail));
  double z = t - (2.515517 + t * (0.802853 + t * 0.010328)) /
                     (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)));
  const double newton = (upper_tail(z) - tail) * 2.5066282746310002 * exp(z * z / 2);
  z += newton / (1 - z * newton / 2);
  z = min(max(above < 0.5 ? z : -z, near), far);
  return is_upper ? z : -z;
}
