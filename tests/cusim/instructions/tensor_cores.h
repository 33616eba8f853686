// The instructions of kernels/common/tensor_cores.cuh. The layouts of their fragments are those of
// the PTX manual, under "Matrix Fragments for mma.m16n8k32" and "ldmatrix".
namespace sim::tensor {
struct Copy { uint4* to; const uint4* from; unsigned group; };
struct Queue { Copy copies[64]; unsigned started, finished, groups; };
struct alignas(16) Operands { signed char a[4][4], b[2][4]; char unused[kExchangeBytes - 24]; };
struct alignas(16) Row { unsigned short entries[8]; char unused[kExchangeBytes - 16]; };

inline char* shared_start;
inline Queue queues[1024];

SIM_UNCHECKED inline void set_shared_start(void* pointer) { shared_start = (char*)pointer; }
SIM_UNCHECKED inline uint4* shared(unsigned address) { return (uint4*)(shared_start + address); }
SIM_UNCHECKED inline void commit() { ++queues[threadIdx.x].groups; }

SIM_UNCHECKED inline void start(uint4* to, const uint4* from) {
  Queue& queue = queues[threadIdx.x];
  if (queue.started - queue.finished == 64) __builtin_trap();
  queue.copies[queue.started++ % 64] = {to, from, queue.groups};
}

// The oldest unfinished copy, unless it is in one of the latest groups or in none yet.
SIM_UNCHECKED inline Copy next_due(unsigned pending) {
  Queue& queue = queues[threadIdx.x];
  const Copy oldest = queue.copies[queue.finished % 64];
  if (queue.finished == queue.started || queue.groups - oldest.group <= pending) return {};
  ++queue.finished;
  return oldest;
}

SIM_UNCHECKED inline void distribute(unsigned (&to)[4], const Row* rows, bool transposed) {
  const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  for (int m = 0; m < 4; ++m, rows += 8)
    to[m] = transposed ? rows[column].entries[row] | unsigned(rows[column + 1].entries[row]) << 16
                       : rows[row].entries[column] | unsigned(rows[row].entries[column + 1]) << 16;
}

// Sum i is in row lane / 4 + 8 (i / 2) and column 2 (lane % 4) + i % 2. Row r of A is in the
// registers r / 8 and r / 8 + 2 of the quad r % 8, and column c of B in the quad c.
SIM_UNCHECKED inline void multiply_add(int (&sums)[4], const Operands* lanes) {
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    const Operands *left = lanes + lane / 4 * 4, *right = lanes + (lane % 4 * 2 + i % 2) * 4;
    int total = 0;
    for (int quad = 0; quad < 4; ++quad)
#pragma GCC unroll 8
      for (int k = 0; k < 8; ++k)
        total += left[quad].a[i / 2 + k / 4 * 2][k % 4] * right[quad].b[k / 4][k % 4];
    sums[i] += total;
  }
}
}  // namespace sim::tensor

namespace ptx {
inline unsigned shared_address(void* pointer) { return sim::tensor::set_shared_start(pointer), 0; }

// The target is spoilt at once and filled only at the wait, so that both early and late uses show.
template <bool READ_AHEAD> void copy_async(unsigned to, const uint4* from) {
  *sim::tensor::shared(to) = {~0u, ~0u, ~0u, ~0u};
  sim::tensor::start(sim::tensor::shared(to), from);
}

inline void commit_copies() { sim::tensor::commit(); }

template <int PENDING> void wait_for_copies() {
  for (sim::tensor::Copy copy; (copy = sim::tensor::next_due(PENDING)).to;) *copy.to = *copy.from;
}

template <bool TRANSPOSED> void load_matrices(unsigned (&to)[4], unsigned from, SIM_LINE) {
  const uint4 row[sim::kExchangeBytes / 16] = {*sim::tensor::shared(from)};
  sim::tensor::distribute(to, (const sim::tensor::Row*)sim::exchange(row, line), TRANSPOSED);
}

inline void multiply_add(int (&sums)[4], uint4 a, uint2 b, SIM_LINE) {
  const unsigned operands[sim::kExchangeBytes / 4] = {a.x, a.y, a.z, a.w, b.x, b.y};
  sim::tensor::multiply_add(sums, (const sim::tensor::Operands*)sim::exchange(operands, line));
}

inline int dot_bytes(unsigned a, unsigned b, int sum) {
  for (int i = 0; i < 32; i += 8) sum += (signed char)(a >> i) * (signed char)(b >> i);
  return sum;
}
}  // namespace ptx
