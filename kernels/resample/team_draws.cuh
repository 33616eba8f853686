// Draws with replacement, made where they are used. arguments.py explains `per_word`.
#include "common/philox.cuh"

// Calls visit(slot, draw) for the slots that one block of the stream serves.
template <typename Visit>
__device__ void draw_block(const Stream& stream, u32 block, u32 slots, u32 choices, u32 per_word,
                           Visit visit) {
  const u32 square = choices * choices;
  const u32 bound = per_word == 1 ? choices : per_word == 2 ? square : square * square;
  Words words = stream.fair_words({{bound, bound, bound, bound}}, block);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const u32 first = (4 * block + i) * per_word;
    for (u32 slot = first; slot < min(first + per_word, slots); ++slot)
      visit(slot, next_draw(words.word[i], choices));
  }
}

// Calls visit(index) for each draw of a resample of single observations; TEAM lanes share them out.
template <int TEAM, typename Visit>
__device__ void for_each_draw(const Stream& stream, u32 size, u32 per_word, Visit visit) {
  for (u32 block = threadIdx.x % TEAM; 4 * per_word * block < size; block += TEAM)
    draw_block(stream, block, size, size, per_word, [&](u32, u32 index) { visit(index); });
}
