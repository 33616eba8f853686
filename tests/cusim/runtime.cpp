// Runs a launch, one block at a time and one fiber per thread. Kernels are built with GCC's
// thread and undefined-behaviour instrumentation; the hooks below replace those runtimes.
#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

namespace sim {
namespace {
constexpr size_t kStackBytes = 256 * 1024 + 320;  // The odd size spreads stacks over cache sets.
constexpr uint32_t kPoison = 0x7FF5A5A5;
constexpr int kMaxThreads = 1024;

enum Order { kForward, kReverse, kShuffled };
enum Space { kReadOnly, kGlobal, kStaticShared, kDynamicShared };
enum Kind : uint16_t { kRead, kWrite, kAtomic };
enum State { kReady, kAtCollective, kAtBarrier, kExited };

struct Region { const char* name; char* start; size_t bytes; int item_shift; Space space; };
struct Launch {
  void (*entry)(void**);
  void** args;
  Region* regions;
  int region_count;
  uint3 grid, block;
  Order order;
  unsigned seed;
  long static_shared_budget;
  void* error_pc;
  char error[256];
};
struct Access { uint32_t time; uint16_t thread; Kind kind; };
struct Cell { Access write, reads[2]; };
struct Fiber {
  void* context[5];
  bool started;
  State state;
  uint3 index;
  Op op;
  unsigned mask;
  u64 value, result;
  int operand, width, line;
  uint32_t warp_sync_time;
};

Launch* launch;
Fiber fibers[kMaxThreads];
int current, thread_count;
int ready[32], ready_count, turn;  // The lanes of the running warp, in the order that they run.
uint3 block_index;
void *scheduler[5], *abort_point[5];
char* const stacks = (char*)mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
std::vector<std::vector<Cell>> shadow;
std::vector<unsigned> block_order, warp_order, lane_order;
alignas(16) char exchanged[32][kExchangeBytes];
std::minstd_rand rng;
uint32_t now, block_start_time, barrier_time;

__attribute__((noipa, noreturn)) void jump(void** to) { __builtin_longjmp(to, 1); }
__attribute__((noipa)) void transfer(void** from, void** to) {
  if (__builtin_setjmp(from)) return;
#ifdef __x86_64__  // The same jump without a call, after which every return would be mispredicted.
  asm volatile("mov (%0), %%rbp; mov 16(%0), %%rsp; jmp *8(%0)" : : "a"(to) : "memory");
#endif
  jump(to);
}

__attribute__((noreturn, format(printf, 2, 3))) void fail(void* pc, const char* format, ...) {
  va_list args;
  va_start(args, format);
  int n = vsnprintf(launch->error, 200, format, args);
  va_end(args);
  snprintf(launch->error + min(n, 199), 56, " [block %u,%u,%u thread %d]", block_index.x,
           block_index.y, block_index.z, current);
  launch->error_pc = pc;
  for (Fiber& fiber : fibers) fiber.started = false;
  jump(abort_point);
}

// Hands over to the warp's next ready lane, or to the scheduler after the last.
void suspend(State state, int line) {
  Fiber& fiber = fibers[current];
  fiber.state = state;
  fiber.line = line;
  if (turn == ready_count || !fibers[ready[turn]].started) return transfer(fiber.context, scheduler);
  current = ready[turn++];
  transfer(fiber.context, fibers[current].context);
}

void fiber_main() {
  for (;;) {
    launch->entry(launch->args);
    suspend(kExited, 0);
  }
}

__attribute__((noipa)) void start_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + current * kStackBytes, 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  fibers[current].started = true;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void arrange(std::vector<unsigned>& order, size_t count) {
  order.resize(count);
  std::iota(order.begin(), order.end(), 0);
  if (launch->order == kReverse) std::reverse(order.begin(), order.end());
  if (launch->order == kShuffled) std::shuffle(order.begin(), order.end(), rng);
}

int source_lane(const Fiber& f, int lane) {
  int first = lane & -f.width, last = first + f.width - 1, operand = f.operand & 31;
  if (f.op == kShuffle) return first + (operand & (f.width - 1));
  if (f.op == kShuffleUp) return lane - operand < first ? lane : lane - operand;
  int source = f.op == kShuffleDown ? lane + operand : lane ^ operand;
  return source > last ? lane : source;
}

// Completes the collective that `leader` waits at, if every live lane of its mask has arrived.
bool complete(Fiber* warp, int lanes, const Fiber& leader) {
  unsigned group = 0, votes = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    const Fiber& f = warp[lane];
    if (!(leader.mask >> lane & 1) || f.state == kExited) continue;
    if (f.state != kAtCollective || f.mask != leader.mask || f.op != leader.op) return false;
    group |= 1u << lane;
    votes |= unsigned(f.value & 1) << lane;
  }
  if (leader.op == kSyncWarp) ++now;
  for (int lane = 0; lane < lanes; ++lane) {
    if (!(group >> lane & 1)) continue;
    Fiber& f = warp[lane];
    f.state = kReady;
    if (f.op == kSyncWarp) f.warp_sync_time = now;
    else if (f.op == kBallot) f.result = votes;
    else if (f.op == kExchange) memcpy(exchanged[lane], (void*)f.value, kExchangeBytes);
    else if (int source = source_lane(f, lane); group >> source & 1) f.result = warp[source].value;
    else current = &f - fibers, fail(nullptr, "shuffle reads inactive lane %d at line %d", source, f.line);
  }
  return true;
}

// Runs one warp as far ahead of the others as it can legally get.
void run_warp(int first) {
  Fiber* warp = fibers + first;
  int lanes = min(32, thread_count - first);
  arrange(lane_order, lanes);
  for (bool progress = true; progress;) {
    ready_count = turn = 0;
    for (int lane : lane_order)
      if (warp[lane].state == kReady) ready[ready_count++] = first + lane;
    while (turn < ready_count) {
      Fiber& fiber = fibers[current = ready[turn++]];
      fiber.started ? transfer(scheduler, fiber.context) : start_fiber();
    }
    progress = false;
    for (int lane = 0; lane < lanes; ++lane)
      if (warp[lane].state == kAtCollective) progress |= complete(warp, lanes, warp[lane]);
  }
}

// Releases the barrier that the block waits at; false once every thread has exited.
bool release_barrier() {
  for (current = 0; current < thread_count; ++current) {
    const Fiber& f = fibers[current];
    if (f.state == kAtCollective)
      fail(nullptr, "deadlock: lanes of mask %#x never reach line %d", f.mask, f.line);
    if (f.line != fibers[0].line)
      fail(nullptr, "divergent barrier: line %d against line %d (0 = exited)", f.line, fibers[0].line);
  }
  if (fibers[0].state == kExited) return false;
  for (int t = 0; t < thread_count; ++t) fibers[t].state = kReady;
  barrier_time = ++now;
  return true;
}

uint3 unflatten(unsigned i, uint3 dim) { return {i % dim.x, i / dim.x % dim.y, i / dim.x / dim.y}; }

void run_block() {
  block_start_time = barrier_time = ++now;
  for (int r = 0; r < launch->region_count; ++r)
    if (Region& region = launch->regions[r]; region.space >= kStaticShared) memset(region.start, 0xFF, region.bytes);
  for (int t = 0; t < thread_count; ++t) fibers[t].state = kReady, fibers[t].warp_sync_time = 0;
  do {
    arrange(warp_order, (thread_count + 31) / 32);
    for (int warp : warp_order) run_warp(32 * warp);
  } while (release_barrier());
}

bool happens_before(const Access& a, bool shared) {
  if (a.time < block_start_time) return shared || a.time == 0;
  if (a.thread == current || a.time < barrier_time) return true;
  return a.thread / 32 == current / 32 &&
         a.time < min(fibers[a.thread].warp_sync_time, fibers[current].warp_sync_time);
}

void check_cell(Cell& cell, const Region& region, size_t item, Kind kind, void* pc) {
  static const char* const kNames[] = {"read", "write", "atomic"};
  bool shared = region.space >= kStaticShared;
  auto require_order = [&](const Access& a) {
    if (happens_before(a, shared) || (kind == kAtomic && a.kind == kAtomic)) return;
    fail(pc, "race on %s+%zu: %s after %s by thread %d%s", region.name, item << region.item_shift,
         kNames[kind], kNames[a.kind], a.thread, a.time < block_start_time ? " of another block" : "");
  };
  require_order(cell.write);
  if (shared && kind != kWrite && cell.write.time < block_start_time)
    fail(pc, "uninitialised read of %s+%zu", region.name, item);
  Access access{now, uint16_t(current), kind};
  if (kind == kRead) {
    cell.reads[!happens_before(cell.reads[0], shared)] = access;
  } else {
    for (const Access& read : cell.reads) require_order(read);
    cell.write = access;
  }
}

void check(void* address, size_t size, Kind kind, void* pc) {
  char* p = (char*)address;
  if (!launch || size_t(p - stacks) - current * kStackBytes < kStackBytes) return;
  for (int r = 0; r < launch->region_count; ++r) {
    const Region& region = launch->regions[r];
    size_t offset = p - region.start;
    if (offset >= region.bytes || offset + size > region.bytes) continue;
    if (region.space <= kGlobal && kind != kWrite && size >= 4 && *(uint32_t*)p == kPoison)
      fail(pc, "uninitialised read of %s+%zu", region.name, offset);
    if (region.space == kReadOnly) {
      if (kind != kRead) fail(pc, "write to const %s", region.name);
      return;
    }
    if (shadow[r].empty()) {
      shadow[r].resize(region.bytes >> region.item_shift);
      if (region.space == kStaticShared && (launch->static_shared_budget -= region.bytes) < 0)
        fail(pc, "static plus dynamic shared memory exceeds the limit");
    }
    for (size_t i = offset >> region.item_shift; i <= (offset + size - 1) >> region.item_shift; ++i)
      check_cell(shadow[r][i], region, i, kind, pc);
    return;
  }
  // The module's own constants are fine. Finding that out is slow, so remember the last page.
  static uintptr_t constant_page;
  if (uintptr_t(p) / 4096 == constant_page && constant_page) return;
  Dl_info data, code;
  if (dladdr(p, &data) && dladdr(pc, &code) && data.dli_fbase == code.dli_fbase) {
    constant_page = uintptr_t(p) / 4096;
    return;
  }
  const Region* near = std::min_element(launch->regions, launch->regions + launch->region_count,
      [p](auto& a, auto& b) {
        auto gap = [p](auto& r) { return min(labs(p - r.start), labs(p - r.start - r.bytes)); };
        return gap(a) < gap(b);
      });
  fail(pc, "out of bounds: %s%+td of %zu bytes", near->name, p - near->start, near->bytes);
}
}  // namespace

uint3 index(Index which) {
  if (which == kThread) return fibers[current].index;
  return which == kBlock ? block_index : which == kBlockDim ? launch->block : launch->grid;
}

void barrier(int line) { suspend(kAtBarrier, line); }

u64 collective(Op op, unsigned mask, u64 value, int operand, int width, int line) {
  if (!(mask >> current % 32 & 1)) fail(nullptr, "lane is missing from its own mask at line %d", line);
  if (width < 1 || width > 32 || width & (width - 1)) fail(nullptr, "shuffle width %d at line %d", width, line);
  Fiber& f = fibers[current];
  f.op = op, f.mask = mask, f.value = value, f.operand = operand, f.width = width;
  suspend(kAtCollective, line);
  return f.result;
}

const char* exchange(const void* bytes, int line) {
  collective(kExchange, ~0u, u64(bytes), 0, 32, line);
  return exchanged[0];
}

void atomic_access(void* address, int size, void* pc) { check(address, size, kAtomic, pc); }

extern "C" {
void sim_launch(Launch* request) {
  launch = request;
  rng.seed(launch->seed);
  now = 0;
  shadow.assign(launch->region_count, {});
  thread_count = launch->block.x * launch->block.y * launch->block.z;
  for (int t = 0; t < thread_count; ++t) fibers[t].index = unflatten(t, launch->block);
  arrange(block_order, size_t(launch->grid.x) * launch->grid.y * launch->grid.z);
  if (!__builtin_setjmp(abort_point))
    for (unsigned b : block_order) block_index = unflatten(b, launch->grid), run_block();
  launch = nullptr;
}

#define CALLER __builtin_return_address(0)
#define ACCESS_HOOKS(n)                                          \
  void __tsan_read##n(void* p) { check(p, n, kRead, CALLER); }   \
  void __tsan_write##n(void* p) { check(p, n, kWrite, CALLER); }
ACCESS_HOOKS(1) ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8) ACCESS_HOOKS(16)
void __tsan_read_range(void* p, long n) { check(p, n, kRead, CALLER); }
void __tsan_write_range(void* p, long n) { check(p, n, kWrite, CALLER); }
void __tsan_init() {}

#define UNDEFINED_HOOK(name, message) void __ubsan_handle_##name(void*, void*, void*) { fail(CALLER, message); }
UNDEFINED_HOOK(add_overflow, "signed overflow")
UNDEFINED_HOOK(sub_overflow, "signed overflow")
UNDEFINED_HOOK(mul_overflow, "signed overflow")
UNDEFINED_HOOK(divrem_overflow, "integer division by zero")
UNDEFINED_HOOK(shift_out_of_bounds, "shift count out of range")
#define UNDEFINED_HOOK2(name, message) void __ubsan_handle_##name(void*, void*) { fail(CALLER, message); }
UNDEFINED_HOOK2(negate_overflow, "signed overflow")
UNDEFINED_HOOK2(out_of_bounds, "array index out of bounds")
UNDEFINED_HOOK2(type_mismatch_v1, "misaligned access")
}
}  // namespace sim
