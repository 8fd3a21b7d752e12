#include "generation/sample.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/progress_bar.hpp"
#include "base/stopwatch.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "data/chat/chat_template.hpp"
#include "generation/generator.hpp"
#include "generation/sample_text.hpp"
#include "runtime/host.hpp"
#include "weights/starting_weights.hpp"

namespace snug {
namespace {

constexpr int64_t kLargestGenerationConfig = kMiB;

void require_utf8(const std::string& prompt) {
  Utf8Stream stream;
  const std::string whole_characters = stream.push(prompt);
  if (whole_characters == prompt) return;
  const auto wrong = std::mismatch(prompt.begin(), prompt.end(), whole_characters.begin(), whole_characters.end());
  bad_input("--prompt is not valid UTF-8 at byte offset {}. Convert it, for example with `iconv -t UTF-8`.",
            wrong.first - prompt.begin());
}

// eos_token_id is one id or a list of them. A wrapper may have it under its text_config alone.
void add_end_ids(const std::string& json, const fs::path& file, std::set<int64_t>& ids) {
  const Json config = parse_json_object(json, file.string());
  Json field = config.value("eos_token_id", Json());
  if (const Json::json_pointer inner("/text_config/eos_token_id"); field.is_null() && config.contains(inner))
    field = config.at(inner);
  if (field.is_null()) return;
  for (const Json& id : field.is_array() ? field : Json::array({field})) {
    if (!id.is_number_integer()) bad_input("{}: eos_token_id must be a token's id, or a list of ids.", file.string());
    ids.insert(id.get<int64_t>());
  }
}

struct Prompt {
  std::vector<int32_t> ids;
  std::set<int64_t> end_ids;
};

Prompt make_prompt(const SampleRequest& request, const ModelFolder& folder, const Tokenizer& tokenizer) {
  Prompt prompt{.end_ids = {tokenizer.end_of_text()}};
  add_end_ids(folder.config_text(), folder.config_path(), prompt.end_ids);
  for (const fs::path& name : folder.generation_files()) {
    const fs::path file = folder.generation_folder() / name;
    add_end_ids(read_text(file, kLargestGenerationConfig), file, prompt.end_ids);
  }
  if (request.chat) {
    if (!tokenizer.chat_template()) bad_input("{} has no chat template. Leave out --chat.", request.model);
    const ChatTemplate chat(tokenizer, std::nullopt, request.model);
    prompt.ids = chat.prompt(request.prompt);
    prompt.end_ids.insert(chat.end_of_reply());
    return prompt;
  }
  if (const std::optional<int32_t> first = tokenizer.first_id()) prompt.ids.push_back(*first);
  tokenizer.encode(request.prompt, prompt.ids);
  if (prompt.ids.empty()) prompt.ids.push_back(tokenizer.end_of_text());
  return prompt;
}

void require_readable(const std::vector<int32_t>& ids, const ModelSizes& sizes, const std::string& model) {
  if (std::ssize(ids) >= sizes.context) {
    bad_input("the prompt has {} tokens, and {} has a context of {} for it and what follows. Shorten the prompt.",
              format_count(std::ssize(ids)), model, format_count(sizes.context));
  }
  if (const int32_t largest = *std::max_element(ids.begin(), ids.end()); largest >= sizes.vocab) {
    bad_input("the prompt has the id {}, and {} has a vocab of {}. Are its tokenizer and weights from the same model?",
              largest, model, format_count(sizes.vocab));
  }
}

// Tokens left over after the last whole chunk are decoded one at a time, so pick the chunk size that leaves few over.
int64_t prefill_chunk(int64_t prompt_tokens) {
  constexpr int64_t kLargestChunk = 256;
  const int64_t tokens = std::max<int64_t>(1, prompt_tokens - 1);
  return tokens / ceil_div(tokens, kLargestChunk);
}

void require_memory(const Generator& generator, const std::string& model) {
  const int64_t free = host_free_bytes();
  if (generator.weight_bytes() + generator.working_bytes() <= free) return;
  does_not_fit(
      "{} does not fit the host's memory, of which {} is free. Its weights take {} in fp32, and its cache and "
      "activations {}. {}",
      model, format_bytes(free), format_bytes(generator.weight_bytes()), format_bytes(generator.working_bytes()),
      generator.weight_bytes() < free ? "Lower --tokens, or shorten the prompt."
                                      : "Sample on a machine with more memory.");
}

void load_weights(Generator& generator, const Model& model, const ModelFolder& folder) {
  const StartingWeights weights = stored_weights(model, folder);
  ProgressBar bar("loading", generator.weight_bytes());
  int64_t loaded = 0;
  generator.load([&](const Parameter& parameter, int64_t first, std::span<float> values) {
    bar.show(loaded);
    weights.source(parameter, first, values);
    loaded += static_cast<int64_t>(values.size_bytes());
  });
}

}  // namespace

void sample(const SampleRequest& request, const std::function<void(std::string_view)>& write) {
  Sampler sampler(request.sampler);
  require_utf8(request.prompt);

  // All that can be refused is refused before the weights are downloaded.
  const ModelFolder folder = open_model(request.model, request.model, Wanted::without_weights);
  const std::unique_ptr<Model> model = model_from_json(folder.config_text(), folder.config_path().string());
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(folder.tokenizer_folder());
  if (!tokenizer) {
    bad_input("{} has no tokenizer.json. Copy that of the tokenizer which made its training data into {}.",
              request.model, folder.path().string());
  }
  const Prompt prompt = make_prompt(request, folder, *tokenizer);
  require_readable(prompt.ids, model->sizes(), request.model);
  const int64_t most = std::min(request.tokens, model->sizes().context - std::ssize(prompt.ids));
  Generator generator(*model, {std::ssize(prompt.ids) + most, prefill_chunk(std::ssize(prompt.ids)), host_threads()});
  require_memory(generator, request.model);
  // The weights may come from another commit than the config did: the branch has moved meanwhile, or the Hub is out of
  // reach and an older snapshot is used. Then start again from the weights' folder.
  const ModelFolder whole = open_model(request.model, request.model, Wanted::model);
  if (whole.path() != folder.path()) {
    SampleRequest pinned = request;
    pinned.model = whole.path();
    return sample(pinned, write);
  }
  load_weights(generator, *model, whole);

  if (!request.chat) write(request.prompt);
  int32_t token = sampler.draw(generator.append(prompt.ids));
  const Stopwatch stopwatch;
  Utf8Stream text;
  int64_t count = 0;
  while (!prompt.end_ids.contains(token)) {
    write(text.push(tokenizer->bytes_of(token)));
    if (++count == most) break;
    token = sampler.draw(generator.append({&token, 1}));
  }
  write(text.finish() + "\n");
  if (count == most && most < request.tokens) {
    log::info("stopped at the end of the model's context of {} tokens", format_count(model->sizes().context));
  }
  // The first token came with the prompt's pass.
  if (const int64_t passes = std::min(count, most - 1); passes > 0) {
    log::info("{} tokens, at {:.1f} a second", format_count(count), static_cast<double>(passes) / stopwatch.seconds());
  }
}

}  // namespace snug
