#pragma once

#include "graph/graph.hpp"
#include "plan/policy.hpp"

namespace snug {

// Puts forward ops into the backward pass again, each just before its result is needed, so that the result need not be
// kept. They are the same ops on the same inputs, and give the same bits. Under any policy, that goes for the weights'
// FP8 copies too, unless they are kept.
Graph with_recompute(Graph graph, const Policy& policy);

}  // namespace snug
