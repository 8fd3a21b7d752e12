#include "data/tokenizer/tokenizer.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/fingerprint.hpp"
#include "data/tokenizer/text_encoder.hpp"
#include "data/tokenizer/tokenizer_files.hpp"

namespace snug {
namespace {

class BpeTokenizer final : public Tokenizer {
 public:
  BpeTokenizer(TokenizerSpec spec, TokenizerFiles files)
      : files_(std::move(files)),
        added_(spec.added),
        first_id_(spec.first_id),
        end_of_text_(spec.end_of_text),
        fingerprint_(
            snug::fingerprint(&end_of_text_, sizeof(end_of_text_), snug::fingerprint(files_.tokenizer_json()))),
        encoder_(std::move(spec)),
        bytes_(encoder_.tokens().begin(), encoder_.tokens().end()) {
    for (const AddedToken& token : added_) {
      bytes_.resize(std::max<size_t>(bytes_.size(), token.id + 1));
      bytes_[token.id] = token.text;
      added_ids_[token.text] = token.id;
    }
  }

  int64_t vocab() const override { return std::ssize(bytes_); }
  int32_t end_of_text() const override { return end_of_text_; }
  std::optional<int32_t> first_id() const override { return first_id_; }
  std::optional<int32_t> find_added(std::string_view text) const override {
    const auto found = added_ids_.find(text);
    return found == added_ids_.end() ? std::nullopt : std::optional(found->second);
  }

  void encode(std::string_view text, std::vector<int32_t>& ids) const override { encoder_.encode(text, false, ids); }
  size_t last_cut(std::string_view text) const override { return encoder_.last_cut(text); }
  void encode_after_cut(std::string_view text, std::vector<int32_t>& ids) const override {
    encoder_.encode(text, true, ids);
  }

  std::string_view bytes_of(int32_t id) const override { return id >= 0 && id < vocab() ? bytes_[id] : ""; }
  std::optional<std::string> chat_template(std::string_view name) const override { return files_.chat_template(name); }
  std::map<std::string, std::string> special_tokens() const override { return files_.special_tokens(); }
  uint64_t fingerprint() const override { return fingerprint_; }

  std::vector<TokenizerFile> files(std::string_view model_config) const override {
    return files_.for_export(model_config);
  }
  bool can_be_copied(std::string_view model_config) const override { return files_.can_be_copied(model_config); }

 private:
  TokenizerFiles files_;
  std::vector<AddedToken> added_;
  std::optional<int32_t> first_id_;
  int32_t end_of_text_;
  uint64_t fingerprint_;
  TextEncoder encoder_;
  std::vector<std::string_view> bytes_;
  std::unordered_map<std::string_view, int32_t> added_ids_;
};

std::unique_ptr<Tokenizer> make_tokenizer(TokenizerFiles::Contents contents, const fs::path& path) {
  TokenizerSpec spec;
  TokenizerFiles files(std::move(contents), path, spec);
  return std::make_unique<BpeTokenizer>(std::move(spec), std::move(files));
}

}  // namespace

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  encode(text, ids);
  return ids;
}

std::unique_ptr<Tokenizer> byte_tokenizer() {
  const char* const settings = R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"})";
  return make_tokenizer({{"tokenizer.json", byte_tokenizer_json()}, {"tokenizer_config.json", settings}},
                        "tokenizer.json");
}

std::unique_ptr<Tokenizer> load_tokenizer(const fs::path& path) {
  std::optional<TokenizerFiles::Contents> contents = TokenizerFiles::read(path);
  return contents ? make_tokenizer(std::move(*contents), path) : nullptr;
}

}  // namespace snug
