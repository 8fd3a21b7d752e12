// out[i] = token_table[tokens[i]] + position_table[position(i)]; the backward adds d_out[i] to the same two rows.
// Forward splits the tokens over the threads. Backward splits the columns, so that a row which many tokens share is
// summed by one thread, in the tokens' order. Bound by memory bandwidth.
#include "ops/embedding.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/positions.hpp"
#include "kernels/cpu/rows.hpp"
#include "kernels/cpu/threads.hpp"

namespace snug::cpu {

template <>
void run(Context& context, const op::Embedding<float>& args) {
  const int64_t width = args.shape.width;
  const int64_t length = args.shape.length;
  for_each_share(split_rows(context.machine.threads, args.shape.sequences * length, width), [&](Share tokens) {
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      const int64_t position = position_of(token, length, args.first_visible);
      float* out = args.out + token * width;
      const float* row = out;
      if (args.token_table.dtype == DType::bf16) {
        const Bf16* stored = args.token_table.as<Bf16>() + args.tokens[token] * width;
        std::transform(stored, stored + width, out, to_float);
      } else {
        row = args.token_table.as<float>() + args.tokens[token] * width;
      }
      add(row, args.position_table != nullptr ? args.position_table + position * width : nullptr, out, width);
    }
  });
}

template <>
int64_t scratch_bytes(const Machine& /*machine*/, const op::EmbeddingBackward<>& /*args*/) {
  return 0;
}

template <>
void run(Context& context, const op::EmbeddingBackward<float>& args) {
  const int64_t width = args.shape.width;
  const int64_t length = args.shape.length;
  for_each_share({context.machine.threads, width, 4 * kLineFloats}, [&](Share columns) {
    for (int64_t token = 0; token < args.shape.sequences * length; ++token) {
      const auto add_to = [&](float* table, int64_t row) {
        float* sum = table + row * width + columns.begin;
        add(sum, args.d_out + token * width + columns.begin, sum, columns.size());
      };
      if (args.tokens[token] != args.shape.padding_id) add_to(args.d_token_table, args.tokens[token]);
      if (args.d_position_table != nullptr) {
        add_to(args.d_position_table, position_of(token, length, args.first_visible));
      }
    }
  });
}

}  // namespace snug::cpu
