#include "generation/generator.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"

namespace snug {
namespace {

float soft_cap_of(const Model& model) {
  Recorder recorder({.mode = Mode::evaluation});
  return model.record(recorder).head.soft_cap;
}

}  // namespace

Generator::Generator(const Job& job, const Plan& plan, Executor& executor)
    : world_(job.world),
      sizes_(job.generation.value()),
      executor_(executor),
      stored_logits_(plan.named.at(kLogits).slice(0, job.model->sizes().vocab)),
      soft_cap_(soft_cap_of(*job.model)),
      logits_(job.model->sizes().vocab) {}

void Generator::run(Mode mode, std::span<const int32_t> tokens) {
  // A token that is a document of its own is padding.
  std::vector<int32_t> first_visible(mode == Mode::prefill ? sizes_.chunk : 1);
  std::iota(first_visible.begin(), first_visible.end(), 0);
  std::fill_n(first_visible.begin(), tokens.size(), -std::ssize(cached_));
  executor_.infer(mode, {{kTokens, {tokens.begin(), tokens.end()}}, {kFirstVisible, first_visible}});
  cached_.insert(cached_.end(), tokens.begin(), tokens.end());
}

void Generator::read_logits() {
  if (stored_logits_.dtype == DType::f32) {
    executor_.read(logits_.data(), stored_logits_);
  } else {
    std::vector<Bf16> rounded(logits_.size());
    executor_.read(rounded.data(), stored_logits_);
    std::ranges::transform(rounded, logits_.begin(), to_float);
  }
  if (soft_cap_ == 0) return;
  for (float& logit : logits_) logit = soft_cap_ * std::tanh(logit / soft_cap_);
}

std::span<const float> Generator::logits_after(std::span<const int32_t> text) {
  ensure(!text.empty() && std::ssize(text) <= sizes_.capacity, "a generator needs a token, and room for it");
  // The state of a recurrent layer cannot be taken back.
  if (cached_.size() >= text.size() || !std::ranges::equal(cached_, text.first(cached_.size()))) cached_.clear();
  while (cached_.size() + 1 < text.size()) {
    const size_t count = std::min<size_t>(sizes_.chunk, text.size() - 1 - cached_.size());
    run(Mode::prefill, text.subspan(cached_.size(), count));
  }
  run(Mode::decode, text.last(1));
  read_logits();
  return logits_;
}

Generated Generator::generate(std::vector<int32_t> prompt, int64_t most, const std::set<int64_t>& end_ids,
                              Sampler& sampler, const std::function<void(int32_t)>& take) {
  most = std::min(most, sizes_.capacity - std::ssize(prompt));
  for (int64_t count = 0; count < most; ++count) {
    const std::span<const float> logits = logits_after(prompt);
    // The first rank draws for all, since ranks on other kinds of card could round otherwise and then part ways.
    const std::optional<int32_t> drawn = world_.is_first() ? sampler.draw(logits) : 0;
    const auto token = static_cast<int32_t>(world_.sum(drawn.value_or(-1)));
    if (token < 0) return {count, Ending::not_finite};
    if (end_ids.contains(token)) return {count, Ending::end_token};
    take(token);
    prompt.push_back(token);
  }
  return {most, Ending::limit};
}

}  // namespace snug
