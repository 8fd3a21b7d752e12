// Runs a model on a text that grows, with the two modes of a plan that generate. Their caches make a new token cost one
// pass over the weights. Every rank makes the same calls.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <vector>

#include "generation/sampler.hpp"
#include "job/job.hpp"
#include "runtime/executor.hpp"

namespace snug {

enum class Ending : uint8_t { end_token, limit, not_finite };

struct Generated {
  int64_t tokens;  // without an end token
  Ending ending;
};

class Generator {
 public:
  // The executor replays that plan of the job. The caches last only until it runs another mode.
  Generator(const Job& job, const Plan& plan, Executor& executor);

  // The logits of the token after `text`, which are valid until the next call. If the text of the call before is its
  // start, only the rest is computed.
  std::span<const float> logits_after(std::span<const int32_t> text);

  // Draws tokens after the prompt and gives each to `take`, until an end token, `most` tokens or the capacity.
  Generated generate(std::vector<int32_t> prompt, int64_t most, const std::set<int64_t>& end_ids, Sampler& sampler,
                     const std::function<void(int32_t)>& take);

 private:
  void run(Mode mode, std::span<const int32_t> tokens);
  void read_logits();

  const World& world_;
  GenerationSizes sizes_;
  Executor& executor_;
  Span stored_logits_;
  float soft_cap_;
  std::vector<int32_t> cached_;
  std::vector<float> logits_;
};

}  // namespace snug
