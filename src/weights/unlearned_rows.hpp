// Which rows of an embedding or a head training never shaped, judged by the table alone.
#pragma once

#include "weights/model_state.hpp"

namespace snug {

struct RowTraits {
  // It all but equals another row, the mean row or zero. Tokens that never occur get the same updates and end up in one
  // place, and `transformers` puts new ones at the mean. No adapter can tell such rows apart.
  bool is_placeholder;
  // It resembles no other row more than chance would have it, in a table whose rows do: it is as it was drawn.
  bool is_noise;
};

// One for each id. It reads the table once, a piece at a time.
std::vector<RowTraits> judge_rows(const Parameter& table, const ModelState::WeightSource& source,
                                  std::vector<int32_t> ids, int threads);

}  // namespace snug
