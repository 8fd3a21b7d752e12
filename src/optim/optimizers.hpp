#pragma once

#include <memory>

#include "config/config.hpp"
#include "graph/optimizer.hpp"

namespace snug {

// What a checkpoint calls AdamW's moments, after the name of their parameter. The codes of base/compact.hpp have
// kCodesSuffix besides.
inline constexpr std::string_view kFirstMoment = "exp_avg", kSecondMoment = "exp_avg_sq", kCodesSuffix = "_codes";

// A compact state rounds by the seed.
std::unique_ptr<Optimizer> make_optimizer(const OptimizerConfig& config, uint64_t seed);

}  // namespace snug
