// How a series' fit can end: the twin of gpustat/kalman/_kernels/statuses.py.
namespace fit_status {

enum Code { kOk, kNotConverged, kTooShort, kNotFinite, kCollinear, kNoStart, kExact };
[[maybe_unused]] constexpr double kRounding = 1e-14, kMinVariance = 1e-100;

}  // namespace fit_status
