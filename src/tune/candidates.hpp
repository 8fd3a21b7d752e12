// Which kernel variants an op of a plan can choose from, and how a choice reaches a plan.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/plan.hpp"
#include "plan/request.hpp"

namespace snug {

// Whether the op has an epilogue that cuBLASLt can fuse into the matmul. Such an op has an sm80 variant too, in which
// snug's own kernel does the epilogue.
bool has_epilogue(const Op& op);

// Whether the op is a matmul that snug has kernels of its own for, beside a library variant that takes several steps.
bool is_fused_by_snug(const Op& op);

// For an op of a plan: the target's variants that fit the op's scratch, followed by cuBLASLt's other algorithms.
std::vector<KernelVariant> candidates_for(const Op& op, const Target& target);

// Ops with the same key share one choice: all ops of a kind, or the library's matmuls of one shape.
std::string choice_key(const Op& op);
// Empty for an op that has no variants.
std::string describe_shape(const Op& op);
// Ops with the same signature run the same kernels.
std::string signature_of(const Op& op);

// By key, the names of the variants to take, the best first.
using KernelChoices = std::map<std::string, std::vector<std::string>>;

// Gives each op the best of its choices that can run it.
void apply_choices(Plan& plan, const KernelChoices& choices, const Target& target);

// By the name of the op, the variant that a card's plan runs attention and the vocab projection on.
std::map<std::string, std::string> variants_in(const Plan& plan);

}  // namespace snug
