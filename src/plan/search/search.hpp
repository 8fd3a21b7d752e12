// `auto`: the policy with the least estimated step time that fits the memory.
#pragma once

#include <limits>
#include <memory>
#include <optional>

#include "plan/plan.hpp"
#include "plan/policy.hpp"
#include "plan/request.hpp"

namespace snug {

struct Limits {
  static constexpr int64_t kNone = std::numeric_limits<int64_t>::max();
  int64_t device = kNone;
  int64_t host = kNone;
  int64_t together = kNone;  // for a device whose memory is the host's
  int64_t disk = kNone;
};

// What the user has decided. The search chooses the rest.
struct Fixed {
  std::optional<int64_t> micro_batch;
  std::optional<Recompute> recompute;
  std::optional<Offload> offload;
  int64_t prefetch = 1;
  std::optional<Shard> shard;
  std::optional<int64_t> mlp_tiles;
};

struct Choice {
  Policy policy;
  Plan plan;
  double seconds;  // of a step, as estimated
};

class Candidates;

// Answers questions about one request. The answers do not depend on their order, but later ones come sooner: a policy
// that was tried for one is not tried again.
class PolicyFinder {
 public:
  explicit PolicyFinder(Request request);
  ~PolicyFinder();

  const Request& request() const { return request_; }

  // It uses a disk only if nothing fits without: the disk's rate is only assumed, and writing wears it.
  std::optional<Choice> fastest_that_fits(const Fixed& fixed, const Limits& limits);

  // Much quicker. It finds a plan exactly when fastest_that_fits does, but a frugal one.
  std::optional<Policy> any_that_fits(const Fixed& fixed, const Limits& limits);

  // The least value of one limit, with the others as they are, at which fastest_that_fits finds a plan.
  // Nothing if the other limits leave no plan.
  std::optional<int64_t> least_limit(const Fixed& fixed, Limits limits, int64_t Limits::*limit);

 private:
  Request request_;
  std::unique_ptr<Candidates> candidates_;
};

}  // namespace snug
