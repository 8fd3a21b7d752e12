#pragma once

#include <deque>
#include <memory>

#include "plan/passes/visits.hpp"
#include "plan/policy.hpp"
#include "plan/request.hpp"

namespace snug {

// A request's graphs, ready to be scheduled. Recording a graph takes longer than costing a policy, and the search asks
// for the same few over and over, so the latest are kept.
class GraphCache {
 public:
  explicit GraphCache(const Request& request) : request_(request) {}

  // This rank's graph, with the ops that the policy recomputes, and in its tiles.
  std::shared_ptr<const VisitedGraph> graph(int64_t sequences, Mode mode, const Policy& policy);
  // The same for all of the request's graphs. Call graph() first.
  const std::vector<ParameterGroup>& groups() const { return groups_; }

 private:
  struct Key {
    int64_t sequences, vocab_rows, mlp_tiles;
    Mode mode;
    std::vector<Recompute> recompute;
    bool keeps_fp8_weights;

    bool operator==(const Key&) const = default;
  };
  struct Entry {
    Key key;
    std::shared_ptr<const VisitedGraph> graph;
  };

  const Request& request_;
  std::deque<Entry> entries_;  // the latest first
  std::vector<ParameterGroup> groups_;
};

}  // namespace snug
