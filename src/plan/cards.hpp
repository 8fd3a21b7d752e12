// The cards that snug can plan for by name. Their rates are assumptions, worked out from data sheets and published
// benchmarks. A table gives the same plan on every machine with that card and the same budgets.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "plan/home.hpp"
#include "plan/rates.hpp"

namespace snug {

struct Card {
  std::string_view name;                       // as `snug plan --gpu` takes it
  std::vector<std::string_view> device_names;  // as the driver gives them
  int architecture;                            // 10 times the compute capability
  int64_t budget;                              // its memory, less what the driver and the libraries take
  PerTier<Rates> rates;                        // with a host that is usual for it
};

std::span<const Card> known_cards();

// By either kind of name. Null if the card is not in the table.
const Card* find_card(std::string_view name);

}  // namespace snug
