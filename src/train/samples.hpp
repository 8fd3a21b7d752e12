// The model's answers to train.sample_prompts.
#pragma once

#include "generation/prompter.hpp"
#include "train/engine.hpp"

namespace snug {

struct Answer {
  std::string prompt, text;
};

class SamplePrompts {
 public:
  // Where the data are conversations, each prompt is a user's message. One that cannot be answered is bad input.
  explicit SamplePrompts(const Job& job);

  bool is_empty() const { return prompts_.empty(); }
  // Greedily, so that an answer changes only as the model does. Every rank calls it, inside World::in_step.
  std::vector<Answer> answer(Engine& engine) const;

 private:
  const Job& job_;
  std::vector<std::vector<int32_t>> prompts_;
  std::set<int64_t> end_ids_;
};

}  // namespace snug
