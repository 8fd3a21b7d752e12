#pragma once

#include "weights/model_state.hpp"

namespace snug {

// A batch could not be read on some rank.
struct UnreadableBatch : SharedFailure {
  using SharedFailure::SharedFailure;
};

// Every rank calls it at the same point. If `read` throws an Error on any of them, all throw an UnreadableBatch, so
// that none is left waiting in a collective.
void read_on_all_ranks(const World& world, const std::function<void()>& read);

}  // namespace snug
