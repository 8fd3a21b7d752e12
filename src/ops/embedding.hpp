#pragma once

#include <algorithm>

#include "ops/operand.hpp"

namespace snug {

struct EmbeddingShape {
  int64_t sequences, length, width;
  int64_t vocab;
  int64_t padding_id = -1;  // its row of the token table takes no gradient

  // The bytes of a table that no lookup reaches, even if all the tokens differ.
  int64_t untouched_bytes(const Span& table) const {
    return std::max<int64_t>(table.bytes - sequences * length * width * size_of(table.dtype), 0);
  }
};

namespace op {

// A token's position is its index in its sequence, less its `first_visible`. So a sequence that continues n earlier
// tokens has a first_visible of -n.
template <class T = Planned>
struct Embedding {
  static constexpr OpInfo kInfo{"embedding"};
  EmbeddingShape shape;
  In<T, int32_t> tokens;
  In<T, int32_t> first_visible;  // optional
  In<T, T, Bf16> token_table;    // [vocab, width]
  In<T> position_table;          // [positions, width], optional
  Out<T> out;
  int64_t extra_bytes() const { return -shape.untouched_bytes(token_table) - shape.untouched_bytes(position_table); }
};

template <class T = Planned>
struct EmbeddingBackward {
  static constexpr OpInfo kInfo{"embedding_backward"};
  EmbeddingShape shape;
  In<T, int32_t> tokens;
  In<T, int32_t> first_visible;  // optional
  In<T> d_out;
  InOut<T, float> d_token_table;     // +=
  InOut<T, float> d_position_table;  // +=, optional
  Scratch<T> scratch;
  int64_t extra_bytes() const {
    return -2 * (shape.untouched_bytes(d_token_table) + shape.untouched_bytes(d_position_table));
  }
};

}  // namespace op
}  // namespace snug
