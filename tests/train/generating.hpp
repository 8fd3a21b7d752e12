#pragma once

#include "generation/loaded_model.hpp"
#include "runtime/cpu_device.hpp"
#include "tests/support/config_with.hpp"

namespace snug::test {

inline Config config_to_generate(const fs::path& model, const std::vector<std::string>& settings = {}) {
  std::vector<Assignment> all = {parse_override("model.from=" + model.string()), parse_override("data.seq_len=1"),
                                 parse_override("kernels.tune=false"), parse_override("train.threads=2")};
  for (const std::string& setting : settings) all.push_back(parse_override(setting));
  return config_of(std::move(all), "test");
}

// A model with a token for each byte, ready to generate up to its context.
class Generating {
 public:
  explicit Generating(const fs::path& model, int64_t chunk = 16, Device* card = nullptr,
                      const std::vector<std::string>& settings = {})
      : job_(config_to_generate(model, settings), world_, Job::Use::generation) {
    plan_to_generate(job_, {job_.model->sizes().context, chunk});
    model_.emplace(job_, card != nullptr ? *card : *cpu_);
  }

  const Job& job() const { return job_; }

  std::vector<float> logits_after(const std::string& text) {
    const std::span<const float> logits =
        model_.value().generator().logits_after(std::vector<int32_t>(text.begin(), text.end()));
    return {logits.begin(), logits.end()};
  }

 private:
  World world_;
  Job job_;
  std::unique_ptr<Device> cpu_ = open_cpu(2);
  std::optional<LoadedModel> model_;
};

}  // namespace snug::test
