// The twins of kernels/align/ptx.cuh.
namespace alignment_ptx {
inline unsigned permute_with_sign(unsigned x, unsigned y, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) {
    const unsigned digit = selector >> 4 * i, byte = (sim::u64(y) << 32 | x) >> 8 * (digit & 7) & 0xff;
    result |= (digit & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

// Halves are a sign and a magnitude, and a NaN loses to any number.
inline unsigned max_half2(unsigned x, unsigned y) {
  const auto rank = [](int half) { return (half & 0x7fff) > 0x7c00 ? -0x8000 : half < 0 ? -(half & 0x7fff) : half; };
  return sim::halves([&](int a, int b) { return rank(a) < rank(b) ? b : a; }, x, y);
}

inline void scheduling_fence() {}
inline unsigned hidden(unsigned value) { return value; }
inline const unsigned char* hidden(const unsigned char* in_shared_memory) { return in_shared_memory; }

// Blocks run one after another here, so it is enough that these count as atomic.
inline void memory_fence() {}
template <class T> T load_fresh(T* address) { return sim::atomic(address, [](T old) { return old; }); }
template <class T> SIM_UNCHECKED void store_fresh(T* address, T value) {
  *address = value;
  load_fresh(address);
}
}  // namespace alignment_ptx
