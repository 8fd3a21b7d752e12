// What there is to check and to time for a plan.
#pragma once

#include <functional>

#include "tune/candidates.hpp"
#include "tune/program.hpp"

namespace snug {

// The variants that compete for one choice, or one kernel that has no alternative. Either `reduced` or `real` may be
// empty. The variant under test is applied to a program's first op, or in `reduced` to the op that `real` has.
struct TuningCase {
  std::string key;  // as choice_key gives it
  std::string op, shape;
  std::vector<KernelVariant> variants;
  Program reduced;               // small enough for the CPU to be the reference
  std::vector<Program> real;     // at each shape that the choice will run at, the largest first
  bool prefers_library = false;  // snug's own kernel must win a timing; see rank_variants
};

// `request` is the one that the plan was made for.
// `record` gives the model on a micro-batch of other sizes.
std::vector<TuningCase> tuning_cases_for(
    const Plan& plan, const Request& request,
    const std::function<Graph(Mode mode, int64_t sequences, int64_t length)>& record);

}  // namespace snug
