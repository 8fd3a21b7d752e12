// Rows of a frozen table that LoRA trains, as `peft` does for its trainable_token_indices.
//
// They are a small parameter of their own, and are copied over the table's rows before each use of it. So the table's
// kernels run unchanged, and only those rows have a gradient and an optimizer's state.
#pragma once

#include "graph/recorder.hpp"

namespace snug {

// The rows' name under their table's layer. Despite the name, they hold the values and not a delta.
inline constexpr std::string_view kTokenRows = "token_adapter.trainable_tokens_delta";  // [tokens, width]

class TrainedRows {
 public:
  // The rows that the recorder's settings list for the scope's table. If there are none, the calls below record
  // nothing.
  TrainedRows(const Scope& scope, int64_t width);

  void put_into(const Tensor& table) const;
  // Adds the gradient that reaches them through the embedding.
  void embedding_backward(const EmbeddingShape& shape, const Tensor& tokens, const Tensor& d_out) const;
  // The same through the head, for one chunk of the loss. `log_sum_exp` is that of the whole vocab, and
  // `row_weights` is as in op::VocabGradients.
  void head_backward(const Tensor& hidden, const Tensor& targets, const Tensor& log_sum_exp, const Tensor& row_weights,
                     float soft_cap) const;

 private:
  // As many rows as one op takes.
  struct Group {
    int64_t first;
    IdList list;
  };
  Tensor find(const IdList& list, const Tensor& ids) const;

  Scope scope_;
  Weight rows_;
  std::vector<Group> groups_;
};

}  // namespace snug
