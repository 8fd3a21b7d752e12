// A few ops cut out of a graph, with a recipe for their inputs, so that they can run on their own.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.hpp"

namespace snug {

// One tensor of a program.
struct Slot {
  enum class Content : uint8_t {
    noise,
    positive,
    tokens,
    targets,
    first_visible,
    generated,
    scalars,
    totals,
    codes,
    nf4
  };
  Content content;
  DType dtype;                 // on a card
  DType cpu_dtype;             // fp32 in place of bf16, unless the op takes bf16 on the CPU too
  bool is_compared = true;     // whether both devices store the same numbers in it
  float mean = 0, spread = 1;  // of noise
  float target_share = 1;      // of the rows of targets or logits; see VocabShape
  int64_t elements;
  int64_t bound = 0;   // of ids; a sequence's length; or where the noise ends and zeros begin, if not 0
  Nf4Layout layout{};  // of each matrix

  int64_t bytes() const { return elements * size_of(dtype); }
};

// In its ops, a span's `buffer` is an index into `slots`. All its parts are plain bytes, which a worker can read.
struct Program {
  std::vector<Slot> slots;
  std::vector<Op> preparation;  // makes the inputs that cannot be drawn at random, such as indices; for the CPU
  std::vector<Op> ops;
};

// The ops refer to the graph's storages. `length` is that of a sequence.
Program isolate(const Graph& graph, int64_t length, std::vector<Op> preparation, std::vector<Op> ops);

// Calls use(first element, bytes) for each piece of a slot's initial values, in `dtype`. The values are exact in bf16.
void for_each_piece(const Program& program, size_t slot, DType dtype,
                    const std::function<void(int64_t first, std::span<const std::byte> piece)>& use);

}  // namespace snug
