#pragma once

#include <cstdint>
#include <vector>

namespace snug {

struct MaskedIds {
  std::vector<int32_t> ids;
  std::vector<bool> has_loss;  // for each id
};

}  // namespace snug
