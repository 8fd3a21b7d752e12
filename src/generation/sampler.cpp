#include "generation/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/error.hpp"
#include "base/random.hpp"

namespace snug {

Sampler::Sampler(const SamplerSettings& settings) : settings_(settings) {
  if (!(settings.temperature >= 0 && std::isfinite(settings.temperature))) {
    bad_input("--temperature {}: give a number from 0 up. 0 always takes the likeliest token.", settings.temperature);
  }
  if (!(settings.top_p >= 0 && settings.top_p <= 1)) {
    bad_input("--top-p {}: give a number from 0 to 1. 1 leaves no token out.", settings.top_p);
  }
}

std::optional<int32_t> Sampler::draw(std::span<const float> logits) {
  if (!std::all_of(logits.begin(), logits.end(), [](float logit) { return std::isfinite(logit); })) return std::nullopt;
  const auto likeliest = std::max_element(logits.begin(), logits.end());
  if (settings_.temperature == 0) return static_cast<int32_t>(likeliest - logits.begin());

  float least = -INFINITY;
  if (settings_.top_k > 0 && settings_.top_k < std::ssize(logits)) {
    std::vector<float> largest(settings_.top_k);
    std::ranges::partial_sort_copy(logits, largest, std::greater());
    least = largest.back();
  }
  candidates_.clear();
  double total = 0;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < least) continue;
    const double weight = std::exp((double{logits[token]} - *likeliest) / settings_.temperature);
    if (weight > 0) candidates_.push_back({weight, token});
    total += weight;
  }

  // The tokens that may be drawn end up from `first` on. A heap finds them without sorting the whole vocab.
  auto first = candidates_.begin();
  if (settings_.top_p < 1) {
    const auto is_less_likely = [](const Candidate& a, const Candidate& b) {
      return std::tie(a.weight, b.token) < std::tie(b.weight, a.token);
    };
    std::make_heap(candidates_.begin(), candidates_.end(), is_less_likely);
    const double wanted = settings_.top_p * total;
    first = candidates_.end();
    total = 0;
    do {
      std::pop_heap(candidates_.begin(), first--, is_less_likely);
      total += first->weight;
    } while (total < wanted && first != candidates_.begin());
  }

  const uint64_t bits = random_bits(random_key(settings_.seed, "sample"), draws_++);
  double left = static_cast<double>(bits >> 11) * 0x1p-53 * total;
  for (; first + 1 != candidates_.end(); ++first) {
    left -= first->weight;
    if (left < 0) break;
  }
  return first->token;
}

}  // namespace snug
