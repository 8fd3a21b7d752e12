#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"

namespace snug {

struct TokenizerFile {
  std::string name;  // inside a model's folder; it may start with a subfolder
  std::string content;
};

// Immutable, so threads may share one.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // One more than the largest id, added tokens included.
  virtual int64_t vocab() const = 0;
  virtual int32_t end_of_text() const = 0;
  // The BOS token that `tokenizers` prepends by default, such as Llama 3's <|begin_of_text|>.
  virtual std::optional<int32_t> first_id() const = 0;
  // The id of an added token, such as <|im_end|>.
  virtual std::optional<int32_t> find_added(std::string_view text) const = 0;

  // Appends the ids of a text, without first_id() or end_of_text(). An added token in the text becomes its one id. Text
  // that is not UTF-8 is bad input.
  virtual void encode(std::string_view text, std::vector<int32_t>& ids) const = 0;
  std::vector<int32_t> encode(std::string_view text) const;

  // An offset near the end at which the text can be split without changing its ids, whatever follows; 0 if there is
  // none.
  virtual size_t last_cut(std::string_view text) const = 0;
  // encode() for what follows a cut or a prompt: it never puts a space before the text, as Llama 2 otherwise does.
  virtual void encode_after_cut(std::string_view text, std::vector<int32_t>& ids) const = 0;

  // What an id stands for, which may be part of a character. Empty for an id that the tokenizer does not have.
  virtual std::string_view bytes_of(int32_t id) const = 0;

  // Jinja, from chat_template.jinja and additional_chat_templates/NAME.jinja, or else from tokenizer_config.json.
  virtual std::optional<std::string> chat_template(std::string_view name = "default") const = 0;
  // What `transformers` gives a chat template as bos_token, eos_token, pad_token and so on. One that is unset is
  // absent.
  virtual std::map<std::string, std::string> special_tokens() const = 0;
  // Differs between tokenizers that give different ids. The chat template is no part of it.
  virtual uint64_t fingerprint() const = 0;
  // The files with which `AutoTokenizer` gives the same ids and special tokens, beside a config.json of this content.
  virtual std::vector<TokenizerFile> files(std::string_view model_config = "{}") const = 0;
  // Whether `AutoTokenizer` also gives the same results from unchanged copies of the original files.
  virtual bool can_be_copied(std::string_view model_config) const = 0;
};

// A byte's id is its value, and 256 is <|endoftext|>.
std::unique_ptr<Tokenizer> byte_tokenizer();

// Loads from a folder, a tokenizer.json or a vocab.json, together with the config files beside it. Null for a folder
// that has neither a tokenizer.json nor a vocab.json with merges.txt. An unsupported tokenizer is bad input.
std::unique_ptr<Tokenizer> load_tokenizer(const fs::path& path);

}  // namespace snug
