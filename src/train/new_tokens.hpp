// Under LoRA the embedding and the head are frozen, so a model could never learn a token that it does not know yet. A
// run therefore trains the rows of the added tokens that its data needs and its base model never learned.
#pragma once

#include "data/batches.hpp"
#include "weights/starting_weights.hpp"

namespace snug {

// Sets job.lora.tokens. A run that resumes from `checkpoint` keeps the rows that it began with.
// Every rank calls it at the same point.
void choose_token_rows(Job& job, const Batches& data, const StartingWeights& start,
                       const std::optional<fs::path>& checkpoint);

}  // namespace snug
