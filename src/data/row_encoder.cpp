#include "data/row_encoder.hpp"

#include "base/error.hpp"
#include "base/overloaded.hpp"
#include "data/document_encoder.hpp"

namespace snug {

void RowEncoder::prepare_for(const Row& row, const std::string& place) {
  if (std::holds_alternative<MaskedIds>(row)) return;
  const Tokenizer& tokenizer = require_tokenizer(config_, tokenizer_, place);
  if (!chat_ && std::holds_alternative<Conversation>(row)) chat_.emplace(config_, tokenizer);
}

MaskedIds RowEncoder::encode(const Row& row, const std::string& place) const {
  const auto encode_text = [&](const std::string& text) {
    MaskedIds result;
    DocumentEncoder encoder(*tokenizer_, 1, [&](std::span<const int32_t> ids) {
      result.ids.insert(result.ids.end(), ids.begin(), ids.end());
    });
    encoder.add_text(text);
    encoder.flush();
    result.has_loss.assign(result.ids.size(), true);
    return result;
  };
  try {
    return std::visit(
        Overloaded{
            encode_text, [&](const Completion& pair) { return encode_completion(pair, *tokenizer_); },
            [&](const Conversation& chat) { return chat_.value().encode(chat); },
            [](const MaskedIds& ids) { return ids; },
            [](const Preference&) -> MaskedIds { run_failed("internal error: a pair is encoded side by side."); }},
        row);
  } catch (const Error& error) {
    bad_input("{}: {}", place, error.what());
  }
}

MaskedIds encode_completion(const Completion& row, const Tokenizer& tokenizer) {
  MaskedIds result;
  tokenizer.encode(row.prompt, result.ids);
  result.has_loss.resize(result.ids.size(), false);
  // Llama 2's tokenizer prepends a space to a text, which must not happen to a completion that continues a prompt.
  row.prompt.empty() ? tokenizer.encode(row.completion, result.ids)
                     : tokenizer.encode_after_cut(row.completion, result.ids);
  const std::span<const int32_t> completion = std::span(result.ids).subspan(result.has_loss.size());
  if (last_visible_id(completion, tokenizer) != tokenizer.end_of_text()) result.ids.push_back(tokenizer.end_of_text());
  result.has_loss.resize(result.ids.size(), row.has_loss);
  if (const std::optional<int32_t> first = tokenizer.first_id(); first && result.ids[0] != first) {
    result.ids.insert(result.ids.begin(), *first);
    result.has_loss.insert(result.has_loss.begin(), false);
  }
  return result;
}

const Tokenizer& require_tokenizer(const Config& config, const Tokenizer* tokenizer, const std::string& what) {
  if (tokenizer != nullptr) return *tokenizer;
  bad_input(
      "{} is text, and {}. Set data.tokenizer = \"bytes\" or name a model's tokenizer there, or give token files "
      "(.bin).",
      what, config.model.from ? config.model.from->name + " has no tokenizer.json" : "no tokenizer is named");
}

}  // namespace snug
