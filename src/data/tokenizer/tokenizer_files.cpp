#include "data/tokenizer/tokenizer_files.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <unordered_map>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace snug {
namespace {

using Class = TokenizerFiles::Class;
using Contents = TokenizerFiles::Contents;

constexpr const char* kMainFile = "tokenizer.json";
constexpr const char* kVocabFile = "vocab.json";
constexpr const char* kMergesFile = "merges.txt";
constexpr const char* kSettingsFile = "tokenizer_config.json";
constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
constexpr const char* kAddedTokensFile = "added_tokens.json";
constexpr const char* kModelFile = "config.json";
constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr const char* kMoreTemplatesFolder = "additional_chat_templates";
constexpr int64_t kLargestMainFile = 64 * kMiB, kLargestSideFile = 16 * kMiB;

// In the order in which `transformers` gives new ones their ids.
constexpr std::array kRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                               "pad_token", "cls_token", "mask_token"};
constexpr const char* kQwen2Rule = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                                   R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
// A combining mark stays in its word.
constexpr const char* kQwen35Rule = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
                                    R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

bool is_qwen(Class kind) { return kind == Class::qwen2 || kind == Class::qwen3_5; }

Json parse_file(const Contents& contents, const fs::path& folder, const char* name) {
  const auto found = contents.find(name);
  return found == contents.end() ? Json::object() : parse_json_object(found->second, (folder / name).string());
}

std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string declared_class(const Json& settings, const Json& model) {
  const Json& own = field(settings, "tokenizer_class");
  const Json& name = own.is_null() ? field(model, "tokenizer_class") : own;
  return name.is_string() ? name.get<std::string>() : "";
}

// `model` is the config.json beside the tokenizer.
Class choose_class(const Json& settings, const Json& model) {
  const auto is_one_of = [&](std::initializer_list<const char*> types) {
    return std::any_of(types.begin(), types.end(),
                       [&](const char* type) { return field(model, "model_type") == type; });
  };
  if (is_one_of({"qwen2"})) return Class::qwen2;
  if (is_one_of({"qwen3_5"})) return Class::qwen3_5;
  if (is_one_of({"mistral", "mixtral", "phi3", "olmo2", "olmo3", "granite", "granitemoehybrid"})) return Class::plain;
  const std::string name = replace_all(declared_class(settings, model), "Fast", "");
  if (name == "GPT2Tokenizer" || (name.empty() && is_one_of({"gpt2"}))) return Class::gpt2;
  if (name == "Qwen2Tokenizer" || (name.empty() && is_one_of({"qwen3", "qwen2_moe", "qwen3_moe"}))) return Class::qwen2;
  if (name == "Qwen3_5Tokenizer" || (name.empty() && is_one_of({"qwen3_5_text"}))) return Class::qwen3_5;
  if (name == "GemmaTokenizer" || (name.empty() && is_one_of({"gemma2", "gemma3", "gemma3_text"}))) return Class::gemma;
  if (name == "LlamaTokenizer") return Class::llama;
  return name.empty() || name == "PreTrainedTokenizer" || name == "TokenizersBackend" ? Class::plain : Class::other;
}

Json default_tokens(Class kind) {
  const char* const end = "<|endoftext|>";
  if (kind == Class::gpt2) return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  if (is_qwen(kind)) return {{"eos_token", end}, {"pad_token", end}, {"unk_token", end}};
  if (kind == Class::llama) return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  if (kind == Class::gemma) {
    return {{"bos_token", "<bos>"},
            {"eos_token", "<eos>"},
            {"unk_token", "<unk>"},
            {"pad_token", "<pad>"},
            {"mask_token", "<mask>"}};
  }
  return Json::object();
}

Json byte_level(bool adds_prefix_space, bool uses_regex) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", adds_prefix_space},
          {"trim_offsets", true},
          {"use_regex", uses_regex}};
}

Json qwen_pre_tokenizer(Class kind, bool adds_prefix_space) {
  const char* const rule = kind == Class::qwen2 ? kQwen2Rule : kQwen35Rule;
  const Json split = {{"type", "Split"}, {"pattern", {{"Regex", rule}}}, {"behavior", "Isolated"}, {"invert", false}};
  return {{"type", "Sequence"}, {"pretokenizers", Json::array({split, byte_level(adds_prefix_space, false)})}};
}

bool has_plain_bpe(const Json& json) {
  const Json& model = json.at("model");
  return field(model, "ignore_merges") != true && field(model, "byte_fallback") != true &&
         field(model, "unk_token").is_null();
}

bool has_gpt2_rules(const Json& json) {
  const Json& steps = field(field(json, "pre_tokenizer"), "pretokenizers");
  const Json& step = steps.is_array() && steps.size() == 1 ? steps[0] : field(json, "pre_tokenizer");
  return field(json, "normalizer").is_null() && field(step, "type") == "ByteLevel" &&
         field(step, "use_regex") != false && has_plain_bpe(json);
}

// Its class splits at spaces, of which the normalizer has left none.
bool has_gemma_rules(const Json& json) {
  const Json &model = json.at("model"), &split = field(json, "pre_tokenizer");
  const Json marks_spaces = {{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", kSpaceMark}};
  return field(json, "normalizer") == marks_spaces &&
         (split.is_null() || field(field(split, "pattern"), "String") == " ") &&
         field(model, "byte_fallback") == true && field(model, "ignore_merges") != true;
}

// The class of Qwen's whose rules it has.
std::optional<Class> qwen_rules(const Json& json) {
  if (field(field(json, "normalizer"), "type") != "NFC" || !has_plain_bpe(json)) return std::nullopt;
  Json steps = field(json, "pre_tokenizer");
  // It changes offsets only.
  if (const Json::json_pointer trims("/pretokenizers/1/trim_offsets"); steps.contains(trims)) steps[trims] = true;
  for (const Class kind : {Class::qwen2, Class::qwen3_5}) {
    if (steps == qwen_pre_tokenizer(kind, false)) return kind;
  }
  return std::nullopt;
}

// A token as tokenizer.json lists it, without its id, from its text or from an object with some of the fields.
Json whole_token(const Json& given, bool is_special) {
  const Json& content = given.is_object() ? given.at("content") : given;
  Json token = {{"content", content.get<std::string>()}, {"special", is_special}, {"normalized", !is_special}};
  for (const char* flag : {"lstrip", "rstrip", "single_word", "normalized"}) {
    const Json& value = field(given, flag);
    token[flag] = value.is_boolean() ? value.get<bool>() : token.value(flag, false);
  }
  return token;
}

// Writes into tokenizer.json what the files beside it add or override.
class Merger {
 public:
  Merger(const Contents& contents, const fs::path& path)
      : contents_(contents),
        path_(path),
        settings_(parse(kSettingsFile)),
        model_(parse(kModelFile)),
        class_(choose_class(settings_, model_)) {
    const bool has_main_file = contents.contains(kMainFile);
    json_ = has_main_file ? parse_json_object(contents.at(kMainFile), path.string()) : from_vocab_and_merges();
    size_t place = 0;
    for (const Json& token : field(json_, "added_tokens")) places_[token.at("content")] = place++;
    apply_rules_of_class();
    add_declared_tokens();
    add_special_tokens();
    // Where there is a tokenizer.json, only its post-processor counts.
    if (!has_main_file && field(settings_, "add_bos_token") == true) start_with_bos();
    for (const char* key : {"auto_map", "split_special_tokens", "fix_mistral_regex"}) {
      if (const Json& value = field(settings_, key); !value.is_null() && value != false) matches_hf_ = false;
    }
  }

  const Json& json() const { return json_; }
  Class kind() const { return class_; }
  const std::map<std::string, std::string>& special_tokens() const { return special_tokens_; }
  bool is_special(const std::string& text) const { return special_texts_.contains(text); }
  bool is_changed() const { return is_changed_; }
  // Whether the result is known to equal that of `AutoTokenizer`.
  bool matches_hf() const { return matches_hf_; }

 private:
  Json parse(const char* name) const { return parse_file(contents_, path_.parent_path(), name); }

  void set(Json& place, const Json& value) {
    is_changed_ = is_changed_ || place != value;
    place = value;
  }

  Json from_vocab_and_merges() {
    if (declared_class(settings_, model_).empty() && class_ == Class::plain) class_ = Class::gpt2;
    if (class_ != Class::gpt2 && !is_qwen(class_)) {
      bad_input(
          "{} is for a {:.80}, and snug knows the rules of GPT2Tokenizer and Qwen2Tokenizer. Load it with "
          "`transformers` and call save_pretrained(), which writes a tokenizer.json.",
          path_.string(), declared_class(settings_, model_));
    }
    Json merges = Json::array();
    for (std::string_view rest = contents_.at(kMergesFile); !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      if (!line.empty() && !line.starts_with("#version")) merges.push_back(line);
      rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    }
    Json json = {{"version", "1.0"}, {"added_tokens", Json::array()}, {"decoder", byte_level(false, true)}};
    json["model"] = {{"type", "BPE"}, {"vocab", parse(kVocabFile)}, {"merges", std::move(merges)}};
    json["normalizer"] = is_qwen(class_) ? Json{{"type", "NFC"}} : Json();
    json["pre_tokenizer"] = is_qwen(class_) ? qwen_pre_tokenizer(class_, field(settings_, "add_prefix_space") == true)
                                            : byte_level(false, true);
    is_changed_ = true;
    return json;
  }

  // If tokenizer.json has other rules than its class, as SmolLM2's does, the file's are kept: the model was trained
  // with them.
  void apply_rules_of_class() {
    const bool adds_prefix_space = field(settings_, "add_prefix_space") == true;
    if (class_ == Class::gpt2 && has_gpt2_rules(json_)) {
      Json& step = json_["pre_tokenizer"];
      set((step.contains("pretokenizers") ? step["pretokenizers"][0] : step)["add_prefix_space"], adds_prefix_space);
    } else if (class_ == Class::llama && field(json_.at("model"), "byte_fallback") == true) {
      apply_llama_rules();
    } else if (class_ == Class::gemma) {
      matches_hf_ = has_gemma_rules(json_);
    } else if (class_ != Class::plain) {
      if (class_ == Class::qwen3_5) restore_qwen3_5_rule();
      matches_hf_ = qwen_rules(json_) == class_ && !adds_prefix_space;
    }
  }

  // Qwen3.5's published files declare Qwen2Tokenizer, and a copy that was saved by that class has Qwen2's rule.
  void restore_qwen3_5_rule() {
    if (qwen_rules(json_) != Class::qwen2 || field(settings_, "trust_remote_code") == true) return;
    set(json_["pre_tokenizer"], qwen_pre_tokenizer(class_, false));
  }

  void apply_llama_rules() {
    const bool adds_prefix_space = field(settings_, "add_prefix_space") != false;
    const char* const scheme = !adds_prefix_space ? "never" : field(settings_, "legacy") == true ? "always" : "first";
    set(json_["normalizer"], nullptr);
    set(json_["pre_tokenizer"],
        {{"type", "Metaspace"}, {"replacement", kSpaceMark}, {"prepend_scheme", scheme}, {"split", false}});
    Json steps = Json::array({{{"type", "Replace"}, {"pattern", {{"String", kSpaceMark}}}, {"content", " "}},
                              {{"type", "ByteFallback"}},
                              {{"type", "Fuse"}}});
    if (adds_prefix_space) steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
    json_["decoder"] = {{"type", "Sequence"}, {"decoders", steps}};
  }

  const Json& vocab() const { return json_.at("model").at("vocab"); }
  bool has_token(const std::string& text) const { return places_.contains(text) || vocab().contains(text); }

  // A new token gets the next id, whichever its file gives it. A known one keeps its id.
  void add(Json token) {
    const std::string text = token.at("content");
    if (text.empty()) return;
    Json& listed = json_["added_tokens"];
    const auto [place, is_new] = places_.emplace(text, listed.size());
    if (is_new) listed.push_back({{"id", 0}});
    token["id"] = field(listed.at(place->second), "id");
    set(listed.at(place->second), token);
  }

  void add_declared_tokens() {
    std::map<int64_t, Json> by_id;
    if (settings_.contains("added_tokens_decoder")) {
      for (const auto& [id, token] : settings_["added_tokens_decoder"].items()) {
        int64_t number = 0;
        std::from_chars(id.data(), id.data() + id.size(), number);
        by_id[number] = whole_token(token, field(token, "special") == true);
      }
      // A class with rules of its own would lose the tokens that only tokenizer.json lists.
      std::unordered_map<std::string, size_t> unlisted = places_;
      for (const auto& [id, token] : by_id) unlisted.erase(token.at("content"));
      if (class_ != Class::plain && !unlisted.empty()) matches_hf_ = false;
    } else {
      // Only a tokenizer that was saved without that key has its tokens in these two files.
      settings_.update(parse(kSpecialTokensFile));
      const Json added = parse(kAddedTokensFile);
      for (const auto& [text, id] : added.items()) {
        if (!places_.contains(text)) by_id[id.get<int64_t>()] = whole_token(text, is_named_as_special(text));
      }
    }
    for (auto& [id, token] : by_id) add(std::move(token));
  }

  static bool is_token(const Json& value) { return value.is_string() || field(value, "content").is_string(); }
  static std::string text_of(const Json& token) { return whole_token(token, true).at("content"); }

  // The special tokens that have no role such as eos_token.
  const Json& extra_tokens() const {
    const Json& extra = field(settings_, "extra_special_tokens");
    return extra.is_array() && !extra.empty() ? extra : field(settings_, "additional_special_tokens");
  }

  bool is_named_as_special(const std::string& text) const {
    const auto is_it = [&](const Json& token) { return is_token(token) && text_of(token) == text; };
    return std::any_of(kRoles.begin(), kRoles.end(), [&](const char* role) { return is_it(field(settings_, role)); }) ||
           std::any_of(extra_tokens().begin(), extra_tokens().end(), is_it);
  }

  void add_special(const Json& token) {
    special_texts_.insert(text_of(token));
    // Qwen2Tokenizer adds them all once more, by their text alone.
    if (class_ == Class::qwen2) return add(whole_token(text_of(token), true));
    if (!places_.contains(text_of(token))) add(whole_token(token, true));
  }

  void add_special_tokens() {
    const Json defaults = default_tokens(class_);
    for (const auto& [role, token] : defaults.items()) {
      if (settings_.contains(role)) continue;
      if (has_token(token)) {
        settings_[role] = token;
      } else {
        matches_hf_ = false;  // the model has no row for a token that only the class knows
      }
    }
    if (const Json& pad = field(field(json_, "padding"), "pad_token"); pad.is_string() && class_ != Class::gpt2) {
      settings_.emplace("pad_token", pad);
    }
    if (field(settings_, "eos_token").is_null() && is_token(field(parse(kSpecialTokensFile), "eos_token"))) {
      settings_["eos_token"] = parse(kSpecialTokensFile)["eos_token"];
      matches_hf_ = false;
    }

    const auto add_named = [&](const std::string& role, const Json& token) {
      add_special(token);
      special_tokens_[role] = text_of(token);
    };
    for (const char* role : kRoles) {
      const Json& token = field(settings_, role);
      if (token.is_null()) continue;
      if (!is_token(token))
        bad_input("{}: \"{}\" must be a string.", (path_.parent_path() / kSettingsFile).string(), role);
      add_named(role, token);
    }
    for (const auto& [key, token] : settings_.items()) {
      if (key.ends_with("_token") && is_token(token)) add_named(key, token);
    }
    if (const Json& named = field(settings_, "extra_special_tokens"); named.is_object()) {
      for (const auto& [key, token] : named.items()) add_named(key, token);
    }
    for (const Json& token : extra_tokens()) add_special(token);
    if (is_changed_ && !places_.empty()) number_added_tokens();
  }

  void number_added_tokens() {
    std::unordered_map<std::string, size_t> new_ids;
    for (Json& token : json_["added_tokens"]) {
      const std::string text = token.at("content");
      if (text.empty()) continue;
      token["id"] = vocab().contains(text) ? vocab().at(text)
                                           : Json(new_ids.emplace(text, vocab().size() + new_ids.size()).first->second);
    }
  }

  void start_with_bos() {
    const auto bos = special_tokens_.find("bos_token");
    if (bos == special_tokens_.end() || bos->second.empty()) return;
    const Json& id = json_["added_tokens"].at(places_.at(bos->second)).at("id");
    const auto item = [](const char* kind, const std::string& name, int type) {
      return Json{{kind, {{"id", name}, {"type_id", type}}}};
    };
    const Json single = Json::array({item("SpecialToken", bos->second, 0), item("Sequence", "A", 0)});
    const Json pair =
        Json::array({single[0], single[1], item("SpecialToken", bos->second, 1), item("Sequence", "B", 1)});
    const Json token = {{"id", bos->second}, {"ids", Json::array({id})}, {"tokens", Json::array({bos->second})}};
    json_["post_processor"] = {
        {"type", "TemplateProcessing"}, {"single", single}, {"pair", pair}, {"special_tokens", {{bos->second, token}}}};
  }

  const Contents& contents_;
  const fs::path& path_;
  Json settings_, model_, json_;
  Class class_;
  std::unordered_map<std::string, size_t> places_;  // in the list of added tokens
  std::map<std::string, std::string> special_tokens_;
  std::set<std::string> special_texts_;
  bool is_changed_ = false, matches_hf_ = true;
};

// Files of templates take the place of all those in tokenizer_config.json.
std::map<std::string, std::string, std::less<>> find_templates(const Contents& contents) {
  std::map<std::string, std::string, std::less<>> templates;
  for (const auto& [name, content] : contents) {
    if (name.ends_with(".jinja"))
      templates[name == kTemplateFile ? "default" : fs::path(name).stem().string()] = content;
  }
  if (!templates.empty()) return templates;
  const Json listed = parse_file(contents, "", kSettingsFile)["chat_template"];
  if (listed.is_string()) return {{"default", listed.get<std::string>()}};
  for (const auto& [key, entry] : listed.items()) {
    const Json &name = field(entry, "name"), &jinja = field(entry, "template");
    if (entry.is_string()) templates[key] = entry.get<std::string>();
    if (name.is_string() && jinja.is_string()) templates[name.get<std::string>()] = jinja.get<std::string>();
  }
  return templates;
}

}  // namespace

std::optional<Contents> TokenizerFiles::read(const fs::path& path) {
  if (path.extension() == ".model" && !fs::is_directory(path)) {
    bad_input("{} is a SentencePiece or tiktoken model. Name the tokenizer.json that goes with it.", path.string());
  }
  std::error_code absent;
  const bool is_folder = fs::is_directory(path, absent);
  const fs::path folder = is_folder ? path : path.parent_path();
  Contents contents;
  if (is_folder ? is_there(path / kMainFile) : path.filename() != kVocabFile) {
    contents[kMainFile] = read_text(is_folder ? path / kMainFile : path, kLargestMainFile);
    // What lies beside a file of another name may belong to another tokenizer.
    if (!is_folder && path.filename() != kMainFile) return contents;
  } else {
    if (is_folder && !(is_there(path / kVocabFile) && is_there(path / kMergesFile))) return std::nullopt;
    for (const char* name : {kVocabFile, kMergesFile}) contents[name] = read_text(folder / name, kLargestMainFile);
  }

  std::vector<fs::path> names = {kSettingsFile, kSpecialTokensFile, kAddedTokensFile, kModelFile, kTemplateFile};
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / kMoreTemplatesFolder, absent)) {
    if (entry.path().extension() == ".jinja") names.push_back(kMoreTemplatesFolder / entry.path().filename());
  }
  for (const fs::path& name : names) {
    if (is_there(folder / name)) contents[name.string()] = read_text(folder / name, kLargestSideFile);
  }
  return contents;
}

TokenizerFiles::TokenizerFiles(Contents contents, const fs::path& path, TokenizerSpec& spec)
    : contents_(std::move(contents)) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  const fs::path main_file = is_folder ? path / (contents_.contains(kMainFile) ? kMainFile : kVocabFile) : path;
  try {
    merge(main_file, spec);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    bad_input("{} is not a tokenizer.json as `tokenizers` saves it, or a file beside it is damaged: {:.200}.",
              main_file.string(), cause.substr(cause.find(' ') + 1));
  }
  templates_ = find_templates(contents_);
  for (const char* name : {kVocabFile, kMergesFile, kModelFile}) contents_.erase(name);
}

void TokenizerFiles::merge(const fs::path& path, TokenizerSpec& spec) {
  const Merger merged(contents_, path);
  special_tokens_ = merged.special_tokens();
  const auto eos = special_tokens_.find("eos_token");
  spec = read_tokenizer_json(merged.json(), path.string(),
                             eos == special_tokens_.end() ? std::nullopt : std::optional(eos->second));
  class_ = merged.kind();
  qwen_rules_ = qwen_rules(merged.json());
  can_be_copied_ = merged.matches_hf() && !merged.is_changed();
  if (merged.is_changed()) contents_[kMainFile] = dump(merged.json(), -1);

  Json decoder = Json::object();
  for (const Json& token : field(merged.json(), "added_tokens")) {
    decoder[field(token, "id").dump()] = whole_token(token, field(token, "special") == true);
  }
  added_tokens_decoder_ = dump(decoder, -1);
  // An export always names its EOS and BOS tokens, even if the original files do not.
  for (const AddedToken& token : spec.added) {
    if (token.id == spec.end_of_text && special_tokens_.emplace("eos_token", token.text).second) can_be_copied_ = false;
    if (token.id == spec.first_id && special_tokens_.emplace("bos_token", token.text).second) can_be_copied_ = false;
  }
  const bool marks_start = spec.normalizer == TokenizerSpec::Normalizer::mark_start_and_spaces;
  for (const AddedToken& token : spec.added) {
    const bool takes_spaces = token.strips_left || token.strips_right || (token.is_normalized && marks_start);
    const bool is_special = merged.is_special(token.text) || token.id == spec.end_of_text || token.id == spec.first_id;
    if (takes_spaces && is_special) special_that_takes_spaces_ = token.text;
  }
}

const std::string& TokenizerFiles::tokenizer_json() const { return contents_.at(kMainFile); }

std::optional<std::string> TokenizerFiles::chat_template(std::string_view name) const {
  const auto found = templates_.find(name);
  return found == templates_.end() ? std::nullopt : std::optional(found->second);
}

bool TokenizerFiles::can_be_copied(std::string_view model_config) const {
  const Json model = parse_json_object(model_config, kModelFile);
  return can_be_copied_ && choose_class(parse_file(contents_, "", kSettingsFile), model) == class_;
}

std::vector<TokenizerFile> TokenizerFiles::for_export(std::string_view model_config) const {
  Json settings = parse_file(contents_, "", kSettingsFile);
  for (const char* key : {"auto_map", "split_special_tokens", "fix_mistral_regex", "trust_remote_code"}) {
    settings.erase(key);
  }
  // A model family's own class would put its own rules in place of those in tokenizer.json.
  settings["tokenizer_class"] = "PreTrainedTokenizerFast";
  if (const Class kind = choose_class(settings, parse_json_object(model_config, kModelFile)); is_qwen(kind)) {
    if (kind == Class::qwen2 && special_that_takes_spaces_) {
      bad_input(
          "the tokenizer's {:.80} takes the spaces beside it, which `AutoTokenizer` undoes beside a Qwen2 model. Set "
          "its "
          "lstrip, rstrip and normalized to false, or train a model of another family.",
          *special_that_takes_spaces_);
    }
    // For these models, `AutoTokenizer` uses Qwen's class whichever is declared. Only this key makes it keep the rules
    // of tokenizer.json; no remote code is run.
    if (qwen_rules_ != kind) settings["trust_remote_code"] = true;
    settings.erase("add_prefix_space");
    for (const char* role : {"eos_token", "pad_token", "unk_token"}) settings[role] = nullptr;
  }
  for (const auto& [role, text] : special_tokens_) {
    if (role.ends_with("_token")) settings[role] = text;
  }
  settings["added_tokens_decoder"] = Json::parse(added_tokens_decoder_);
  settings.emplace("clean_up_tokenization_spaces", false);
  settings.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
  std::vector<TokenizerFile> result = {{kSettingsFile, dump(settings, 2)}};
  for (const auto& [name, content] : contents_) {
    if (name != kSettingsFile) result.push_back({name, content});
  }
  return result;
}

}  // namespace snug
