#include "generation/prompter.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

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

}  // namespace

Prompter::Prompter(const Job& job, bool is_chat)
    : tokenizer_(*job.tokenizer),
      vocab_(job.model->sizes().vocab),
      end_ids_(job.ends_of_replies.begin(), job.ends_of_replies.end()) {
  end_ids_.insert(tokenizer_.end_of_text());
  if (is_chat) end_ids_.insert(chat_.emplace(job.config, tokenizer_).end_of_reply());
  // A model that starts from random weights may have another tokenizer than its folder's.
  if (!job.folder || !job.config.model.reads_weights()) return;
  add_end_ids(job.folder->config_text(), job.folder->config_path(), end_ids_);
  for (const fs::path& name : job.folder->generation_files()) {
    const fs::path file = job.folder->generation_folder() / name;
    add_end_ids(read_text(file, kMiB), file, end_ids_);
  }
}

std::vector<int32_t> Prompter::ids_of(const std::vector<Message>& messages) const {
  std::vector<int32_t> ids;
  if (chat_) {
    ids = chat_->prompt(messages);
  } else {
    if (const std::optional<int32_t> first = tokenizer_.first_id()) ids.push_back(*first);
    tokenizer_.encode(messages.back().content, ids);
  }
  if (ids.empty()) ids.push_back(tokenizer_.end_of_text());
  if (const int32_t largest = std::ranges::max(ids); largest >= vocab_) {
    bad_input(
        "the prompt has the id {}, and the model has a vocab of {}. Are its tokenizer and weights from the same model?",
        largest, format_count(vocab_));
  }
  return ids;
}

}  // namespace snug
