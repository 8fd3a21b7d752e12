#include "data/tokenizer/tokenizer_json.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace snug {
namespace {

using Normalizer = TokenizerSpec::Normalizer;
using Prefix = TokenizerSpec::Prefix;
using Behavior = WordSplitter::Behavior;

constexpr int64_t kMostIds = 1 << 22;
constexpr int64_t kMostUnusedIds = 1 << 16;
constexpr size_t kLongestAddedToken = 1024;
constexpr size_t kMostSplitters = 16;
constexpr std::pair<const char*, Behavior> kBehaviors[] = {{"Isolated", Behavior::isolated},
                                                           {"Removed", Behavior::removed},
                                                           {"MergedWithPrevious", Behavior::merged_with_previous},
                                                           {"MergedWithNext", Behavior::merged_with_next},
                                                           {"Contiguous", Behavior::contiguous}};

// A byte-level token spells each byte as a visible character: its own if it has one, else the next from U+0100 on.
constexpr std::array<char32_t, 256> kByteSpellings = [] {
  std::array<char32_t, 256> spellings = {};
  char32_t stand_in = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    spellings[byte] = is_visible ? byte : stand_in++;
  }
  return spellings;
}();

std::string spelling_of(int byte) {
  std::string spelling;
  append_utf8(spelling, kByteSpellings[byte]);
  return spelling;
}

// Empty for a token that is not spelled in bytes, which no word can give.
std::string bytes_spelled(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const Character next = first_character(token);
    const auto* const from = kByteSpellings.begin() + (next.code < 256 ? next.code : 0);
    const auto* const found = std::find(from, kByteSpellings.end(), next.code);
    if (found == kByteSpellings.end()) return "";
    bytes += static_cast<char>(found - kByteSpellings.begin());
    token.remove_prefix(next.bytes);
  }
  return bytes;
}

const std::string& string_of(const Json& value) { return value.get_ref<const std::string&>(); }

bool is_type(const Json& step, const char* type) { return field(step, "type") == type; }

// The steps of a Sequence, or the one step, or none.
std::vector<Json> steps_of(const Json& stage, const char* list) {
  if (stage.is_null()) return {};
  if (!is_type(stage, "Sequence")) return std::vector<Json>(1, stage);
  std::vector<Json> steps;
  for (const Json& inner : stage.at(list)) {
    for (Json& step : steps_of(inner, list)) steps.push_back(std::move(step));
  }
  return steps;
}

class Reader {
 public:
  explicit Reader(const std::string& name) : name_(name) {}

  TokenizerSpec read(const Json& json, const std::optional<std::string>& eos_token) {
    const Json& model = json.at("model");
    read_model_kind(model);
    read_normalizer(steps_of(field(json, "normalizer"), "normalizers"));
    const std::vector<Json> steps = read_splitters(steps_of(field(json, "pre_tokenizer"), "pretokenizers"));
    const bool is_byte_level = !steps.empty() && is_type(steps.back(), "ByteLevel");
    is_byte_level ? read_byte_level(steps) : read_metaspace(steps, model);
    read_vocab(model);
    read_merges(model.at("merges"));
    for (const Json& token : field(json, "added_tokens")) read_added_token(token);
    find_end_of_text(eos_token);
    for (const Json& step : steps_of(field(json, "post_processor"), "processors")) read_post_processor(step);
    return std::move(spec_);
  }

 private:
  [[noreturn]] void refuse(std::string_view what) const {
    bad_input(
        "{} has {}, which snug cannot run. It runs the BPE of GPT-2, SmolLM2, Llama, Gemma, Mistral, Phi and Qwen. "
        "Tokenize the data with `tokenizers`, and give snug the token files.",
        name_, what);
  }

  [[noreturn]] void refuse_step(const char* stage, const Json& step) const {
    const std::string settings = step.dump(-1, ' ', true);
    refuse(fmt::format("the {} {} ({:.300})", stage, string_of(step.at("type")), settings));
  }

  [[noreturn]] void damaged(std::string_view fault) const {
    bad_input("{} is damaged: {}. Download or save it again.", name_, fault);
  }

  void read_model_kind(const Json& model) {
    // Older files do not name the type.
    const char* const guess = model.contains("merges")           ? "BPE"
                              : field(model, "vocab").is_array() ? "Unigram"
                                                                 : "WordPiece";
    if (const std::string type = model.value("type", guess); type != "BPE") refuse("a " + type + " model");
    for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
      const Json& value = field(model, key);
      const bool is_unset = value.is_null() || value == 0 || (value.is_string() && value.get<std::string>().empty());
      if (!is_unset) refuse(fmt::format("a BPE with {}", key));
    }
    spec_.model.ignores_merges = field(model, "ignore_merges") == true;
    spec_.model.fuses_unknown = field(model, "fuse_unk") == true;
  }

  void read_normalizer(const std::vector<Json>& steps) {
    if (steps.empty()) return;
    const auto is_nfc = [](const Json& step) { return is_type(step, "NFC"); };
    const Json& last = steps.back();
    const bool marks_start = is_type(steps[0], "Prepend") && string_of(steps[0].at("prepend")) == kSpaceMark;
    if (std::all_of(steps.begin(), steps.end(), is_nfc)) {
      spec_.normalizer = Normalizer::nfc;
    } else if (steps.size() == (marks_start ? 2 : 1) && is_type(last, "Replace") &&
               field(last.at("pattern"), "String") == " " && string_of(last.at("content")) == kSpaceMark) {
      spec_.normalizer = marks_start ? Normalizer::mark_start_and_spaces : Normalizer::mark_spaces;
    } else {
      refuse_step("normalizer", *std::find_if_not(steps.begin(), steps.end(), is_nfc));
    }
  }

  bool normalizer_marks_spaces() const {
    return spec_.normalizer == Normalizer::mark_spaces || spec_.normalizer == Normalizer::mark_start_and_spaces;
  }

  WordSplitter read_split(const Json& step) const {
    const Json& pattern = step.at("pattern");
    const std::string regex =
        pattern.contains("String") ? escape_regex(string_of(pattern.at("String"))) : string_of(pattern.at("Regex"));
    for (const auto& [name, behavior] : kBehaviors) {
      if (field(step, "behavior") != name) continue;
      try {
        return WordSplitter(regex, behavior, field(step, "invert") == true);
      } catch (const Error& cause) {
        refuse(fmt::format("the Split pattern {:.300} ({})", pattern.dump(-1, ' ', true), cause.what()));
      }
    }
    refuse_step("pre-tokenizer", step);
  }

  // Returns the steps that come after those which only split.
  std::vector<Json> read_splitters(const std::vector<Json>& steps) {
    auto step = steps.begin();
    for (; step != steps.end() && (is_type(*step, "Digits") || is_type(*step, "Split")); ++step) {
      if (spec_.splitters.size() == kMostSplitters) refuse(fmt::format("over {} pre-tokenizers", kMostSplitters));
      spec_.splitters.push_back(is_type(*step, "Split")
                                    ? read_split(*step)
                                    : WordSplitter::digits(field(*step, "individual_digits") == true));
    }
    return {step, steps.end()};
  }

  void set_prefix(Prefix prefix, const Json& step) {
    // Each word would get a prefix space, so encode_after_cut() could not continue a text or a prompt.
    if (prefix != Prefix::none && !spec_.splitters.empty()) refuse_step("pre-tokenizer", step);
    spec_.prefix = prefix;
  }

  void read_byte_level(const std::vector<Json>& steps) {
    if (normalizer_marks_spaces()) refuse("a Replace normalizer before ByteLevel");
    const Json& step = steps.front();
    if (steps.size() > 1) refuse_step("pre-tokenizer", step);
    if (field(step, "add_prefix_space") == true) set_prefix(Prefix::all, step);
    if (field(step, "use_regex") != false) spec_.splitters.push_back(WordSplitter::gpt2());
  }

  void read_metaspace(const std::vector<Json>& steps, const Json& model) {
    for (const Json& step : steps) {
      if (!is_type(step, "Metaspace") || &step != &steps.front() || string_of(step.at("replacement")) != kSpaceMark) {
        refuse_step("pre-tokenizer", step);
      }
      const std::string scheme = step.value("prepend_scheme", "always");
      if (scheme != "never" && field(step, "add_prefix_space") != false) {
        set_prefix(scheme == "first" ? Prefix::first : Prefix::all, step);
      }
      spec_.splits_before_spaces = field(step, "split") != false;
    }
    if (field(model, "byte_fallback") != true) refuse("a BPE with neither ByteLevel nor byte_fallback");
    if (steps.empty() && !normalizer_marks_spaces()) refuse("byte_fallback without Metaspace");
    if (spec_.normalizer == Normalizer::nfc) refuse("byte_fallback after the normalizer NFC");
    spec_.has_byte_fallback = true;
  }

  int32_t find(std::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? kNoToken : found->second;
  }

  int32_t id_of(std::string_view token) const {
    const int32_t id = find(token);
    if (id == kNoToken) damaged(fmt::format("it uses the token \"{:.80}\", which its vocab lacks", token));
    return id;
  }

  int32_t checked_id(const Json& id) const {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= kMostIds) {
      bad_input("{} has the id {:.40}, and an id must be a whole number below {}.", name_, id.dump(),
                format_count(kMostIds));
    }
    return id.get<int32_t>();
  }

  void read_vocab(const Json& json) {
    BpeModel& model = spec_.model;
    if (model.ignores_merges && spec_.splitters.empty()) refuse("ignore_merges without a rule for words");
    if (model.ignores_merges && spec_.has_byte_fallback) refuse("ignore_merges with byte_fallback");
    const auto& vocab = json.at("vocab").get_ref<const Json::object_t&>();
    ids_.reserve(vocab.size());
    for (const auto& [token, number] : vocab) {
      const int32_t id = checked_id(number);
      if (id >= std::ssize(vocab) + kMostUnusedIds) {
        damaged(fmt::format("it has the id {}, and only {}", id, counted(std::ssize(vocab), "token")));
      }
      ids_[token] = id;
      if (id >= std::ssize(model.tokens)) model.tokens.resize(id + 1);
      if (!model.tokens[id].empty()) damaged(fmt::format("two tokens have the id {}", id));
      model.tokens[id] = spec_.has_byte_fallback ? replace_all(token, kSpaceMark, " ") : bytes_spelled(token);
      if (const Character first = first_character(token);
          spec_.has_byte_fallback && first.bytes == std::ssize(token) && first.bytes > 0) {
        model.character_ids[first.code] = id;
      }
    }
    next_id_ = static_cast<int32_t>(vocab.size());
    if (spec_.has_byte_fallback) model.character_ids[' '] = id_of(kSpaceMark);

    for (int byte = 0; byte < 256; ++byte) {
      const std::string token = spec_.has_byte_fallback ? fmt::format("<0x{:02X}>", byte) : spelling_of(byte);
      const int32_t id = model.byte_ids[byte] = find(token);
      if (id != kNoToken) {
        model.tokens[id] = std::string(1, static_cast<char>(byte));
      } else if (field(json, "byte_fallback") == true) {
        refuse("byte_fallback without the token " + token);
      } else if (const Json& unknown = field(json, "unk_token"); !unknown.is_null()) {
        model.unknown = id_of(string_of(unknown));
      }
    }
  }

  void read_merges(const Json& merges) {
    for (const Json& merge : merges.get_ref<const Json::array_t&>()) {
      std::string_view left, right;
      if (merge.is_string()) {
        const std::string_view both = string_of(merge);
        if (both.starts_with("#version")) continue;
        if (std::count(both.begin(), both.end(), ' ') != 1) damaged(fmt::format("\"{:.80}\" is no merge", both));
        left = both.substr(0, both.find(' '));
        right = both.substr(left.size() + 1);
      } else {
        left = string_of(merge.at(0));
        right = string_of(merge.at(1));
      }
      spec_.model.merges.push_back({id_of(left), id_of(right), id_of(std::string(left).append(right))});
    }
  }

  void read_added_token(const Json& token) {
    const std::string& text = string_of(token.at("content"));
    if (text.empty()) return;
    if (text.size() > kLongestAddedToken) {
      bad_input("{} has an added token of {} bytes, and the most is {}.", name_, text.size(), kLongestAddedToken);
    }
    if (field(token, "single_word") == true) refuse(fmt::format("the single_word token \"{:.80}\"", text));
    // `tokenizers` numbers a new token by its place in the list, whatever id the file gives it.
    const auto [entry, is_new] = ids_.try_emplace(text, next_id_);
    if (is_new) ++next_id_;
    spec_.added.push_back({.text = text,
                           .id = entry->second,
                           .strips_left = field(token, "lstrip") == true,
                           .strips_right = field(token, "rstrip") == true,
                           .is_normalized = field(token, "normalized") == true});
  }

  void find_end_of_text(const std::optional<std::string>& eos_token) {
    spec_.end_of_text = eos_token ? find(*eos_token) : kNoToken;
    if (eos_token && spec_.end_of_text == kNoToken) {
      bad_input("{} lacks \"{:.80}\", the eos_token of the files beside it. Correct that.", name_, *eos_token);
    }
    for (const char* usual : {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"}) {
      if (spec_.end_of_text == kNoToken) spec_.end_of_text = find(usual);
    }
    if (spec_.end_of_text != kNoToken) return;
    bad_input(
        "{} has no token that snug knows as the end of a text, such as <|endoftext|>. Name one as \"eos_token\" in a "
        "tokenizer_config.json beside it.",
        name_);
  }

  void read_post_processor(const Json& step) {
    if (is_type(step, "ByteLevel")) return;  // it changes offsets only
    if (!is_type(step, "TemplateProcessing")) refuse_step("post-processor", step);
    std::vector<int32_t> ids;  // with kNoToken for the text
    for (const Json& item : step.at("single")) {
      if (item.contains("Sequence")) {
        ids.push_back(kNoToken);
        continue;
      }
      const std::string& token = string_of(item.at("SpecialToken").at("id"));
      for (const Json& id : step.at("special_tokens").at(token).at("ids")) ids.push_back(checked_id(id));
    }
    if (!ids.empty() && ids.back() == spec_.end_of_text) ids.pop_back();  // every document gets that anyway
    if (ids.size() == 2 && !spec_.first_id && ids[0] != kNoToken && ids[1] == kNoToken) {
      if (ids[0] >= std::max<int64_t>(next_id_, std::ssize(spec_.model.tokens))) {
        damaged(fmt::format("it starts a text with the id {}, which its vocab lacks", ids[0]));
      }
      spec_.first_id = ids[0];
    } else if (ids != std::vector{kNoToken}) {
      refuse_step("post-processor", step);
    }
  }

  const std::string& name_;
  TokenizerSpec spec_;
  std::unordered_map<std::string_view, int32_t> ids_;  // by the tokens' spelling in the JSON
  int32_t next_id_ = 0;
};

}  // namespace

TokenizerSpec read_tokenizer_json(const Json& json, const std::string& name,
                                  const std::optional<std::string>& eos_token) {
  return Reader(name).read(json, eos_token);
}

const Json& field(const Json& object, const char* key) {
  static const Json kAbsent;
  const auto found = object.find(key);
  return found == object.end() ? kAbsent : *found;
}

std::string byte_tokenizer_json() {
  Json json = Json::parse(R"({
    "version": "1.0",
    "added_tokens": [{"id": 256, "content": "<|endoftext|>", "special": true, "normalized": false,
                      "single_word": false, "lstrip": false, "rstrip": false}],
    "normalizer": null,
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false},
    "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false},
    "model": {"type": "BPE", "vocab": {"<|endoftext|>": 256}, "merges": []}
  })");
  for (int byte = 0; byte < 256; ++byte) json["model"]["vocab"][spelling_of(byte)] = byte;
  return json.dump(2) + "\n";
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace snug
