#pragma once

#include "data/chat/replies.hpp"
#include "data/masked_ids.hpp"

namespace snug {

// The ids of the whole text. A token has loss if any of it lies in a reply.
MaskedIds encode_with_loss(const Tokenizer& tokenizer, const MarkedText& marked);

}  // namespace snug
