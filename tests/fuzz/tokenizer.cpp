// The input: tokenizer.json, a text, tokenizer_config.json, special_tokens_map.json, chat_template.jinja,
// added_tokens.json and config.json.
#include "data/tokenizer/tokenizer.hpp"

#include <algorithm>

#include "data/records/messages.hpp"
#include "data/row_encoder.hpp"
#include "tests/fuzz/target.hpp"

namespace snug::fuzz {
namespace {

void require_in_vocab(const std::vector<int32_t>& ids, const Tokenizer& tokenizer) {
  require(std::all_of(ids.begin(), ids.end(), [&](int32_t id) { return id >= 0 && id < tokenizer.vocab(); }),
          "every id is in the tokenizer's vocab");
}

void require_harmless_cuts(std::string_view text, const Tokenizer& tokenizer) {
  constexpr int kMostCuts = 4;
  const std::vector<int32_t> whole = tokenizer.encode(text);
  size_t cut = text.size();
  for (int count = 0; count < kMostCuts && (cut = tokenizer.last_cut(text.substr(0, cut))) > 0; ++count) {
    std::vector<int32_t> ids = tokenizer.encode(text.substr(0, cut));
    tokenizer.encode_after_cut(text.substr(cut), ids);
    require(ids == whole, "a cut changes no id");
  }
}

void write_conversation(const std::string& text, const Tokenizer& tokenizer, const std::optional<Location>& given) {
  Conversation conversation;
  for (const char* role : {"user", "assistant"}) add_message(role, text, conversation);
  const MaskedIds row = ChatTemplate(tokenizer, given, "the model").encode(conversation);
  require_in_vocab(row.ids, tokenizer);
  require(row.ids.size() == row.has_loss.size() && std::count(row.has_loss.begin(), row.has_loss.end(), true) > 0,
          "a reply has loss");
}

}  // namespace

void fuzz_tokenizer(std::string_view input, const Folder& folder) {
  const std::vector<std::string> files = files_in(input, 7);
  const std::string& text = files[1];
  folder.write("tokenizer.json", files[0]);
  size_t next = 2;
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
                           "added_tokens.json", "config.json"}) {
    if (const std::string& content = files[next++]; !content.empty()) folder.write(name, content);
  }
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(folder.path());
  std::vector<int32_t> ids;
  tokenizer->encode(text, ids);
  require_in_vocab(ids, *tokenizer);
  std::string decoded;
  for (const int32_t id : ids) decoded += tokenizer->bytes_of(id);
  require_harmless_cuts(text, *tokenizer);
  require_in_vocab(encode_completion({text, text}, *tokenizer).ids, *tokenizer);
  for (const TokenizerFile& file : tokenizer->files()) {
    require(fs::path(file.name).filename() == file.name, "a tokenizer's files stay in their folder");
  }
  passes([&] { write_conversation(text, *tokenizer, Location{text.size() % 2 == 0 ? "chatml" : "llama3"}); });
  if (tokenizer->chat_template()) write_conversation(text, *tokenizer, std::nullopt);
}

}  // namespace snug::fuzz
