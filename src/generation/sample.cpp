#include "generation/sample.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/stopwatch.hpp"
#include "base/units.hpp"
#include "generation/loaded_model.hpp"
#include "generation/prompter.hpp"
#include "generation/sample_text.hpp"
#include "job/fitting.hpp"
#include "job/setup.hpp"

namespace snug {
namespace {

constexpr int64_t kLargestChunk = 256;
// A conversation's cache is allocated at its start, and a model's whole context may take many GiB.
constexpr int64_t kUsualConversation = 4096, kConversationChunk = 64;

void require_utf8(const std::string& text, const char* name) {
  const std::string whole_characters = Utf8Stream().push(text);
  if (whole_characters == text) return;
  const auto wrong = std::mismatch(text.begin(), text.end(), whole_characters.begin(), whole_characters.end());
  bad_input("{} is not valid UTF-8 at byte offset {}. Convert it, for example with `iconv -t UTF-8`.", name,
            wrong.first - text.begin());
}

Config config_for(const SampleRequest& request) {
  constexpr std::array kUsed = {"model.frozen_dtype", "model.lora_rank", "data.tokenizer",         "data.chat_template",
                                "data.seq_len",       "train.device",    "train.threads",          "memory.budget",
                                "memory.host_budget", "memory.disk",     "memory.disk_budget",     "memory.offload",
                                "memory.prefetch",    "kernels.tune",    "kernels.tune_timeout_s", "debug.poison"};
  std::vector<Assignment> all = {{"model.from", request.model, {.scalar = request.model}},
                                 {"data.seq_len", "", {.scalar = int64_t{1}}}};
  for (const Assignment& one : request.overrides)
    all.push_back(one.unsets && one.key == all[1].key ? Assignment(all[1]) : one);
  Config config = config_of(std::move(all), "snug sample");
  for (const Assignment& one : request.overrides) {
    if (std::ranges::find(kUsed, one.key) != kUsed.end()) continue;
    bad_input("{}: that does nothing in `snug sample`. It takes {}.", one.origin, fmt::join(kUsed, ", "));
  }
  return config;
}

// The messages that precede the user's first.
std::vector<Message> opening_of(const SampleRequest& request) {
  return request.system ? std::vector<Message>{{"system", *request.system}} : std::vector<Message>();
}

std::vector<Message> with(std::vector<Message> messages, Message next) {
  messages.push_back(std::move(next));
  return messages;
}

// A request's job, checked and sized. It has read no weights.
class Sampling {
 public:
  Sampling(const SampleRequest& request, const Terminal& terminal)
      : request_(request),
        terminal_(terminal),
        sampler_(request.sampler),
        job_(config_for(request), world_, Job::Use::generation) {
    if (!job_.tokenizer) {
      bad_input("{} has no tokenizer.json. Copy that of the tokenizer which made its training data into {}.",
                request.model, folder().string());
    }
    if (request.chat && !job_.tokenizer->chat_template() && !job_.config.data.chat_template)
      bad_input("{} has no chat template. Leave out --chat.", request.model);
    if (job_.lora.rank > 0 && !job_.start_adapters)
      bad_input("{}: {} has no adapters. Remove that.", job_.config.blame("model.lora_rank"), request.model);
    prompter_.emplace(job_, request.chat);
    // Even a conversation has its first words rendered now, so that a template's refusal comes before the loading.
    const std::vector<int32_t> ids =
        prompter_->ids_of(with(opening_of(request), {"user", request.prompt.value_or("")}));
    const int64_t context = job_.model->sizes().context, given = job_.config.data.seq_len;
    const int64_t room = given > 1 ? given : request.prompt ? context : std::min(context, kUsualConversation);
    if (std::ssize(ids) >= room) {
      bad_input("the prompt has {} tokens, and {} for it and what follows. Shorten the prompt.",
                format_count(std::ssize(ids)), describe_room(room));
    }
    // The last chunk is padded, so the chunks are as even as they can be.
    const int64_t before_last = std::max<int64_t>(1, std::ssize(ids) - 1);
    const GenerationSizes for_prompt{std::min(room, std::ssize(ids) + request.tokens),
                                     ceil_div(before_last, ceil_div(before_last, kLargestChunk))};
    plan_to_generate(job_, request.prompt ? for_prompt : GenerationSizes{room, std::min(room, kConversationChunk)});
  }

  const fs::path& folder() const { return job_.folder.value().path(); }
  const Job& job() const { return job_; }

  void run(Device& device) {
    LoadedModel model(job_, device);
    if (!request_.prompt) return converse(model);
    if (!request_.chat) terminal_.write(*request_.prompt);
    answer(model, prompter_.value().ids_of(with(opening_of(request_), {"user", *request_.prompt})));
  }

 private:
  std::string describe_room(int64_t room) const {
    return room == job_.model->sizes().context
               ? fmt::format("{} has a context of {}", request_.model, format_count(room))
               : fmt::format("data.seq_len allows {}", format_count(room));
  }

  std::string answer(LoadedModel& model, const std::vector<int32_t>& prompt) {
    std::string text;
    const auto write = [&](const std::string& piece) {
      text += piece;
      terminal_.write(piece);
    };
    Utf8Stream characters;
    std::optional<Stopwatch> since_first;  // which came with the prompt's pass
    const auto [tokens, ending] =
        model.generator().generate(prompt, request_.tokens, prompter_.value().end_ids(), sampler_, [&](int32_t token) {
          if (!since_first) since_first.emplace();
          write(characters.push(job_.tokenizer->bytes_of(token)));
        });
    write(characters.finish());
    terminal_.write("\n");
    if (ending == Ending::not_finite) model.fail();
    if (const int64_t capacity = job_.generation.value().capacity; ending == Ending::limit && tokens < request_.tokens)
      log::info("stopped at the end of {} of {} tokens",
                capacity == job_.model->sizes().context ? "the model's context" : "data.seq_len",
                format_count(capacity));
    if (const int64_t passes = tokens - (ending == Ending::limit ? 1 : 0); passes > 0 && since_first && request_.prompt)
      log::info("{} tokens, at {:.1f} a second", format_count(tokens),
                static_cast<double>(passes) / since_first->seconds());
    return text;
  }

  void converse(LoadedModel& model) {
    const int64_t capacity = job_.generation.value().capacity;
    const int64_t room = capacity - std::min(request_.tokens, capacity / 2);
    std::vector<Message> messages = opening_of(request_);
    const auto opening = std::ssize(messages);
    while (const std::optional<std::string> line = terminal_.read()) {
      if (Utf8Stream().push(*line) != *line) {
        log::warn("that message is not valid UTF-8, and is left out");
        continue;
      }
      if (std::ssize(prompter_.value().ids_of(with(opening_of(request_), {"user", *line}))) >= capacity) {
        log::warn(
            "that message does not fit the conversation's {} tokens, and is left out. data.seq_len sets how many.",
            format_count(capacity));
        continue;
      }
      messages.push_back({"user", *line});
      std::vector<int32_t> ids = prompter_.value().ids_of(messages);
      while (std::ssize(ids) > room && std::ssize(messages) > opening + 1) {
        log::info("the conversation has room for {} tokens, so the model forgets its oldest turn",
                  format_count(capacity));
        messages.erase(messages.begin() + opening, messages.begin() + opening + 2);
        ids = prompter_.value().ids_of(messages);
      }
      messages.push_back({"assistant", answer(model, ids)});
    }
  }

  const SampleRequest& request_;
  const Terminal& terminal_;
  Sampler sampler_;
  World world_;
  Job job_;
  std::optional<Prompter> prompter_;
};

}  // namespace

void sample(const SampleRequest& request, const Terminal& terminal) {
  if (!request.prompt && !request.chat) bad_input("--prompt is required, unless --chat is to hold a conversation.");
  if (request.system && !request.chat) bad_input("--system is a message of a chat. Add --chat.");
  require_utf8(request.prompt.value_or(""), "--prompt");
  require_utf8(request.system.value_or(""), "--system");

  // All that can be refused is refused before the weights are downloaded.
  Sampling sampling(request, terminal);
  const std::unique_ptr<Device> device = open_device(sampling.job());
  if (const Fit fit = fit_job(sampling.job(), device->info()); !fit.shortfalls.empty())
    does_not_fit("{}", fit.shortfalls.front());
  const bool had_weights = has_weight_files(sampling.folder()) || sampling.job().folder.value().holds_adapters();
  const ModelFolder whole = open_model(request.model, request.model, Wanted::model);
  if (had_weights && whole.path() == sampling.folder()) return sampling.run(*device);
  // The weights say which of them are quantised. They may even be from another commit than the config was: the branch
  // has moved meanwhile, or the Hub is out of reach and an older snapshot has them.
  SampleRequest pinned = request;
  pinned.model = whole.path();
  Sampling(pinned, terminal).run(*device);
}

}  // namespace snug
