#include "train/samples.hpp"

#include "base/error.hpp"
#include "base/units.hpp"
#include "generation/sample_text.hpp"

namespace snug {

SamplePrompts::SamplePrompts(const Job& job) : job_(job) {
  const Config& config = job.config;
  if (config.train.sample_prompts.empty()) return;
  if (!job.tokenizer) {
    bad_input("{}: there is no tokenizer to read them with. Name that of the token files as data.tokenizer.",
              config.blame("train.sample_prompts"));
  }
  const Prompter prompter(job, !job.ends_of_replies.empty() || config.data.chat_template);
  end_ids_ = prompter.end_ids();
  for (const std::string& prompt : config.train.sample_prompts) {
    if (Utf8Stream().push(prompt) != prompt)
      bad_input("train.sample_prompts: prompt {} is not valid UTF-8. Convert it.", prompts_.size() + 1);
    const int64_t tokens = std::ssize(prompts_.emplace_back(prompter.ids_of({{"user", prompt}})));
    if (tokens < job.generation.value().capacity) continue;
    bad_input("train.sample_prompts: prompt {} has {} tokens, and there is room for {} with its answer. Shorten it.",
              prompts_.size(), format_count(tokens), format_count(job.generation.value().capacity));
  }
}

std::vector<Answer> SamplePrompts::answer(Engine& engine) const {
  std::vector<Answer> samples;
  Generator generator = engine.generator();
  Sampler greedy({.temperature = 0});
  for (const std::vector<int32_t>& prompt : prompts_) {
    Answer& sample = samples.emplace_back(Answer{job_.config.train.sample_prompts[samples.size()], ""});
    Utf8Stream characters;
    // Output that is not finite only ends the answer. The next step finds its cause, and saves the run.
    generator.generate(prompt, job_.config.train.sample_tokens, end_ids_, greedy,
                       [&](int32_t token) { sample.text += characters.push(job_.tokenizer->bytes_of(token)); });
    sample.text += characters.finish();
  }
  return samples;
}

}  // namespace snug
