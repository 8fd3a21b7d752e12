#include "plan/passes/graph_cache.hpp"

#include "plan/passes/recompute.hpp"
#include "plan/passes/split_vocab.hpp"

namespace snug {

std::shared_ptr<const VisitedGraph> GraphCache::graph(int64_t sequences, Mode mode, const Policy& policy) {
  constexpr size_t kMostEntries = 6;  // one plan takes up to five
  for (const Entry& entry : entries_) {
    if (entry.sequences == sequences && entry.mode == mode && entry.recompute == policy.recompute) return entry.graph;
  }
  if (entries_.size() == kMostEntries) entries_.pop_back();
  auto made = std::make_shared<const VisitedGraph>(with_recompute(graph_for_rank(request_, sequences, mode), policy));
  if (groups_.empty()) groups_ = group_parameters(*made, request_.rank.count);
  return entries_.emplace_front(Entry{sequences, mode, policy.recompute, std::move(made)}).graph;
}

}  // namespace snug
