#pragma once

#include "plan/plan.hpp"
#include "plan/request.hpp"

namespace snug {

// The model on a micro-batch, as this rank runs it.
//
// With a split vocab, each rank holds some rows of the vocab projection and applies them to the hidden states of all
// ranks. What travels is hidden states, their gradients, ids, and two numbers a token; never logits, and never the
// table or its gradient. A tied embedding is looked up where its rows are.
Graph graph_for_rank(const Request& request, int64_t sequences, int64_t vocab_rows, Mode mode = Mode::training);

}  // namespace snug
