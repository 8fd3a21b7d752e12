#include "plan/passes/graph_cache.hpp"

#include "plan/passes/mlp_tiles.hpp"
#include "plan/passes/recompute.hpp"
#include "plan/passes/split_vocab.hpp"

namespace snug {

std::shared_ptr<const VisitedGraph> GraphCache::graph(int64_t sequences, Mode mode, const Policy& policy) {
  constexpr size_t kMostEntries = 8;  // one plan takes up to seven
  const int64_t vocab_rows = request_.vocab_rows_under(policy);
  const Key key{sequences, vocab_rows, policy.mlp_tiles, mode, policy.recompute, policy.keeps_fp8_weights};
  for (const Entry& entry : entries_) {
    if (entry.key == key) return entry.graph;
  }
  if (entries_.size() == kMostEntries) entries_.pop_back();
  auto made = std::make_shared<const VisitedGraph>(
      with_recompute(with_mlp_tiles(graph_for_rank(request_, sequences, vocab_rows, mode),
                                    is_generation(mode) ? 1 : policy.mlp_tiles, request_.length),
                     policy));
  if (groups_.empty()) groups_ = group_parameters(*made, request_.rank.count);
  return entries_.emplace_front(Entry{key, std::move(made)}).graph;
}

}  // namespace snug
