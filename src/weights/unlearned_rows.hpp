// Finds the rows of an embedding or a head that were never trained, from the table's values alone.
#pragma once

#include "weights/model_state.hpp"

namespace snug {

struct RowTraits {
  // The row nearly equals another row, the mean row or zero. Tokens that never occur get the same updates and end up in
  // one place, and `transformers` puts new ones at the mean. No adapter can tell such rows apart.
  bool is_placeholder;
  // The row is no more similar to any other than chance would make it, while typical rows of the table are. So it still
  // has its random initial values.
  bool is_noise;
};

// One for each id. It reads the table once, a piece at a time.
std::vector<RowTraits> judge_rows(const Parameter& table, const WeightSource& source, std::vector<int32_t> ids,
                                  int threads);

}  // namespace snug
