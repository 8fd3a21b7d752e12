#include "data/tokenizer/tokenizer.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "data/tokenizer/text_encoder.hpp"

namespace snug {
namespace {

constexpr const char* kMainFile = "tokenizer.json";
constexpr const char* kSettingsFile = "tokenizer_config.json";
constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr const char* kMoreTemplatesFolder = "additional_chat_templates";
constexpr int64_t kLargestMainFile = 64 * kMiB, kLargestSideFile = 16 * kMiB;

// Contents by name.
using Files = std::map<std::string, std::string>;

Json parse_side_file(const Files& files, const fs::path& folder, const char* name) {
  const auto found = files.find(name);
  return found == files.end() ? Json::object() : parse_json_object(found->second, (folder / name).string());
}

std::optional<std::string> find_eos_token(const Files& files, const fs::path& folder) {
  for (const char* name : {kSettingsFile, kSpecialTokensFile}) {
    Json token = parse_side_file(files, folder, name)["eos_token"];
    if (token.is_object()) token = Json(token["content"]);
    if (token.is_string()) return token.get<std::string>();
    if (!token.is_null()) bad_input("{}: \"eos_token\" must be a string.", (folder / name).string());
  }
  return std::nullopt;
}

std::optional<std::string> find_chat_template(const Files& files, const fs::path& folder) {
  if (const auto found = files.find(kTemplateFile); found != files.end()) return found->second;
  Json templates = parse_side_file(files, folder, kSettingsFile)["chat_template"];
  if (templates.is_string()) return templates.get<std::string>();
  for (Json& named : templates) {
    if (named.is_object() && named["name"] == "default" && named["template"].is_string()) {
      return named["template"].get<std::string>();
    }
  }
  return std::nullopt;
}

class BpeTokenizer final : public Tokenizer {
 public:
  BpeTokenizer(TokenizerSpec spec, Files files, const fs::path& folder)
      : files_(std::move(files)),
        chat_template_(find_chat_template(files_, folder)),
        added_(spec.added),
        first_id_(spec.first_id),
        end_of_text_(spec.end_of_text),
        fingerprint_(snug::fingerprint(&end_of_text_, sizeof(end_of_text_), snug::fingerprint(files_.at(kMainFile)))),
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
  std::optional<std::string> chat_template(std::string_view name) const override {
    if (name == "default") return chat_template_;
    const auto found = files_.find(fmt::format("{}/{}.jinja", kMoreTemplatesFolder, name));
    return found == files_.end() ? std::nullopt : std::optional(found->second);
  }
  std::map<std::string, std::string> special_tokens() const override {
    std::map<std::string, std::string> tokens;
    for (const char* name : {kSettingsFile, kSpecialTokensFile}) {
      const Json fields = parse_side_file(files_, "", name);
      for (const auto& [key, value] : fields.items()) {
        const Json token = value.is_object() ? value.value("content", Json()) : value;
        if (key.ends_with("_token") && token.is_string()) tokens[key] = token.get<std::string>();
      }
    }
    return tokens;
  }
  uint64_t fingerprint() const override { return fingerprint_; }

  std::vector<TokenizerFile> files() const override {
    Json settings = parse_side_file(files_, "", kSettingsFile);
    // A model family's own class would put its own rules in place of those in tokenizer.json.
    settings["tokenizer_class"] = "PreTrainedTokenizerFast";
    if (settings["eos_token"].is_null()) settings["eos_token"] = bytes_of(end_of_text_);
    settings.emplace("bos_token", bytes_of(first_id_.value_or(end_of_text_)));
    settings.emplace("clean_up_tokenization_spaces", false);
    settings.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
    std::vector<TokenizerFile> result = {
        {kSettingsFile, settings.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"}};
    for (const auto& [name, content] : files_) {
      if (name != kSettingsFile) result.push_back({name, content});
    }
    return result;
  }

 private:
  Files files_;
  std::optional<std::string> chat_template_;
  std::vector<AddedToken> added_;
  std::optional<int32_t> first_id_;
  int32_t end_of_text_;
  uint64_t fingerprint_;
  TextEncoder encoder_;
  std::vector<std::string_view> bytes_;
  std::unordered_map<std::string_view, int32_t> added_ids_;
};

std::unique_ptr<Tokenizer> make_tokenizer(Files files, const fs::path& main_file) {
  const fs::path folder = main_file.parent_path();
  TokenizerSpec spec = parse_tokenizer_json(files.at(kMainFile), main_file.string(), find_eos_token(files, folder));
  return std::make_unique<BpeTokenizer>(std::move(spec), std::move(files), folder);
}

Files read_side_files(const fs::path& folder) {
  std::vector<fs::path> names = {kSettingsFile, kSpecialTokensFile, kTemplateFile};
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / kMoreTemplatesFolder, absent)) {
    if (entry.path().extension() == ".jinja") names.push_back(kMoreTemplatesFolder / entry.path().filename());
  }
  Files files;
  for (const fs::path& name : names) {
    if (is_there(folder / name)) files[name.string()] = read_text(folder / name, kLargestSideFile);
  }
  return files;
}

}  // namespace

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  encode(text, ids);
  return ids;
}

void Tokenizer::encode_document(std::string_view text, std::vector<int32_t>& ids) const {
  if (const std::optional<int32_t> first = first_id()) ids.push_back(*first);
  encode(text, ids);
  ids.push_back(end_of_text());
}

std::unique_ptr<Tokenizer> byte_tokenizer() { return make_tokenizer({{kMainFile, byte_tokenizer_json()}}, kMainFile); }

std::unique_ptr<Tokenizer> load_tokenizer(const fs::path& path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  const fs::path main_file = is_folder ? path / kMainFile : path;
  if (is_folder && !is_there(main_file)) return nullptr;
  if (main_file.extension() == ".model") {
    bad_input("{} is a SentencePiece or tiktoken model. Name the tokenizer.json that goes with it.", path.string());
  }
  std::string text = read_text(main_file, kLargestMainFile);
  // What lies beside a file of another name may belong to another tokenizer.
  Files files = main_file.filename() == kMainFile ? read_side_files(main_file.parent_path()) : Files();
  files[kMainFile] = std::move(text);
  return make_tokenizer(std::move(files), main_file);
}

}  // namespace snug
