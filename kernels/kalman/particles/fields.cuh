// The constants of gpustat/kalman/_kernels/particles/cloud.py, which explains them.
#include "common/types.cuh"

enum Phase { kAdvance, kCombine, kSelect, kWhole };
enum Total { kFirst, kLength, kStep, kRound, kLoglik, kMinEss, kLogTotal, kLogAhead, kShift, kRow, kTotals };
enum Sum { kPeak, kTotal, kSquares, kScale, kAhead, kStart = 8, kMoments };
enum Streams : u32 { kChainStream = 0xfffffffdu, kBackwardStream, kShiftStream };
[[maybe_unused]] constexpr double kFailed = 0x1p40, kMinLogWeight = -300;
[[maybe_unused]] constexpr int kGroup = 128, kKeyBits = 24;
