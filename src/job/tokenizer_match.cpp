#include "job/tokenizer_match.hpp"

#include <map>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace snug {
namespace {

constexpr const char* kTokenizerJson = "tokenizer.json";

struct Token {
  std::string spelling;
  bool is_reserved = false;  // as Llama 3's <|reserved_special_token_0|> and Gemma's <unused0>
};

// Straight from the JSON, since the model's own tokenizer may be of a kind that snug cannot run.
std::map<int64_t, Token> tokens_by_id(const std::string& text, const std::string& name) {
  const Json json = parse_json_object(text, name);
  std::map<int64_t, Token> tokens;
  try {
    const bool is_bare = !json.contains("model") || json.at("model").is_number();  // as vocab.json is
    const Json& vocab = is_bare ? json : json.at("model").at("vocab");
    for (const auto& [key, entry] : vocab.items()) {
      if (vocab.is_object()) tokens[entry] = {key};
      if (vocab.is_array()) tokens[std::stoll(key)] = {entry.at(0)};
    }
    for (const Json& added : json.value("added_tokens", Json::array())) {
      const std::string spelling = added.at("content");
      const auto mentions = [&](const char* word) { return spelling.find(word) != std::string::npos; };
      tokens[added.at("id")] = {spelling, mentions("reserved") || mentions("unused")};
    }
  } catch (const Json::exception&) {
    bad_input("{} does not list a vocab as `tokenizers` saves it. Download or save it again.", name);
  }
  return tokens;
}

}  // namespace

void require_same_tokens(const Config& config, const Tokenizer& named, const ModelFolder& model) {
  fs::path own_file = model.tokenizer_folder() / kTokenizerJson;
  if (!is_there(own_file)) own_file.replace_filename("vocab.json");
  if (!is_there(own_file)) return;
  const std::map<int64_t, Token> own = tokens_by_id(read_text(own_file, 256 * kMiB), own_file.string());
  std::map<int64_t, Token> changed;
  for (const TokenizerFile& file : named.files()) {
    if (file.name == kTokenizerJson) changed = tokens_by_id(file.content, config.blame("data.tokenizer"));
  }
  std::erase_if(changed, [&](const auto& token) {
    const auto learned = own.find(token.first);
    return learned == own.end() || learned->second.is_reserved || learned->second.spelling == token.second.spelling;
  });
  if (changed.empty()) return;
  const auto& [id, token] = *changed.begin();
  bad_input(
      "{}: {} of its ids mean other tokens than in the model's own tokenizer ({}). Id {} is \"{:.80}\", where the "
      "model "
      "learned \"{:.80}\". Remove it, or start from random weights with model.init = \"random\".",
      config.blame("data.tokenizer"), format_count(std::ssize(changed)), config.blame("model.from"), id, token.spelling,
      own.at(id).spelling);
}

}  // namespace snug
