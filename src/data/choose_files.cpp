#include "data/choose_files.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/spelling.hpp"
#include "data/records/record_reader.hpp"

namespace snug {
namespace {

using Words = std::initializer_list<std::string_view>;
using Files = std::vector<fs::path>;

// With this many files of one kind, they are probably meant as data.
constexpr size_t kMany = 10;

bool is_one_of(std::string_view word, Words words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// The runs of letters: "train-00001.parquet" has "train", and "constraints.jsonl" does not.
std::vector<std::string> words_of(const std::string& text) {
  std::vector<std::string> words;
  const auto is_letter = [](unsigned char letter) { return std::isalpha(letter) != 0 || letter > 127; };
  for (auto at = text.begin(); (at = std::find_if(at, text.end(), is_letter)) != text.end();) {
    const auto end = std::find_if_not(at, text.end(), is_letter);
    words.emplace_back(at, end);
    at = end;
  }
  return words;
}

enum class Label { none, train, val, test };

Label label_of_word(std::string_view word) {
  if (word.ends_with("set")) word.remove_suffix(3);
  if (is_one_of(word, {"train", "training"})) return Label::train;
  if (is_one_of(word, {"val", "valid", "validation", "dev", "eval", "evaluation", "heldout", "holdout"}))
    return Label::val;
  return is_one_of(word, {"test", "testing"}) ? Label::test : Label::none;
}

// The split that a path names. The deepest component that names one decides.
struct SplitName {
  Label label = Label::none;
  std::string pattern;   // the words around the label, which the other splits of the same data share
  bool is_bare = false;  // as test.jsonl and test-00001-of-00004.parquet are, and blood-test-results.jsonl is not

  explicit SplitName(const fs::path& name) {
    std::string above;
    for (const fs::path& part : name) {
      const std::string text = lower_case(part.string());
      read(text, above);
      above += fmt::format("{}/", fmt::join(words_of(text), " "));
    }
  }

 private:
  void read(const std::string& part, const std::string& above) {
    std::vector<std::string> words = words_of(part);
    const auto is_label = [](const std::string& word) { return label_of_word(word) != Label::none; };
    if (std::count_if(words.begin(), words.end(), is_label) != 1) return;
    const std::string word = *std::find_if(words.begin(), words.end(), is_label);
    label = label_of_word(word);
    // A shard's number or the extension ends the name proper.
    words = words_of(part.substr(0, part.find_first_of(".0123456789", part.rfind(word))));
    std::erase_if(words, [](const std::string& one) { return is_one_of(one, {"data", "set", "split"}); });
    is_bare = words.size() == 1;
    std::replace(words.begin(), words.end(), word, std::string("*"));
    pattern = fmt::format("{}{}", above, fmt::join(words, " "));
  }
};

// Groups files by the split in their names. A word such as "test" counts only if it is the whole name, or if another
// file has the same name with "train" in its place.
struct Splits {
  Files train, val, test, doubtful, others;
  std::set<std::string> train_patterns;

  explicit Splits(const Files& names) {
    const std::vector<SplitName> parsed(names.begin(), names.end());
    for (const SplitName& name : parsed) {
      if (name.label == Label::train) train_patterns.insert(name.pattern);
    }
    for (size_t at = 0; at < names.size(); ++at) files_like(parsed[at]).push_back(names[at]);
  }

  bool has_held_out() const { return !val.empty() || !test.empty(); }

 private:
  Files& files_like(const SplitName& name) {
    if (name.label == Label::none) return others;
    if (name.label == Label::train) return train;
    if (!name.is_bare && !train_patterns.contains(name.pattern)) return doubtful;
    return name.label == Label::val ? val : test;
  }
};

// Documentation, metadata, and the scripts that built the data set.
bool is_about_the_data(const fs::path& name) {
  const std::string file = lower_case(name.filename().string());
  const std::string stem = file.substr(0, file.find('.'));
  const bool is_text = format_by_name(name).value_or(FileFormat::text) == FileFormat::text;
  return (is_text &&
          is_one_of(stem, {"readme", "license", "licence", "notice", "citation", "changelog", "datasheet"})) ||
         is_one_of(file, {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "meta.pkl",
                          "requirements.txt", "thumbs.db"}) ||
         is_one_of(fs::path(file).extension().string(),
                   {".py", ".sh", ".ipynb", ".toml", ".yaml", ".yml", ".lock", ".log", ".png", ".jpg", ".svg"}) ||
         (file.starts_with("cache-") && file.ends_with(".arrow"));  // the cached result of a map() in `datasets`
}

enum class FileKind { prose, rows, tokens };

FileKind kind_of(const fs::path& name) {
  const FileFormat format = format_by_name(name).value_or(FileFormat::text);
  return format == FileFormat::text     ? FileKind::prose
         : format == FileFormat::tokens ? FileKind::tokens
                                        : FileKind::rows;
}

template <class Predicate>
Files those_of(Files files, const Predicate& is_wanted) {
  std::erase_if(files, [&](const fs::path& name) { return !is_wanted(name); });
  return files;
}

// Whether plain text files are named by split, as WikiText's wiki.train.txt and wiki.test.txt are. Source files such as
// train.cpp and test.cpp do not count.
bool has_splits_of_prose(const Files& names) {
  const Files texts = those_of(names, [](const fs::path& name) { return !is_about_the_data(name); });
  const auto is_plain = [](const fs::path& name) {
    const std::vector<std::string> words = words_of(lower_case(name.filename().string()));
    return std::any_of(words.begin(), words.end(), [](const auto& word) {
      return is_one_of(word, {"txt", "raw", "tokens"});
    });
  };
  if (!std::all_of(texts.begin(), texts.end(), is_plain)) return false;
  const Splits splits(texts);
  if (!splits.has_held_out()) return splits.train.size() == texts.size() && splits.train_patterns.contains("*");
  return !splits.train.empty() || (!splits.val.empty() && !splits.test.empty());
}

std::string list_some(const Files& names) {
  constexpr size_t kMostShown = 5;
  std::string list;
  for (size_t at = 0; at < std::min(kMostShown, names.size()); ++at) list += (at > 0 ? ", " : "") + names[at].string();
  return names.size() > kMostShown ? fmt::format("{} and {} more", list, names.size() - kMostShown) : list;
}

Files files_of_split(const Files& names, Split split, const std::string& origin) {
  const Splits splits(names);
  if (split == Split::val) return !splits.val.empty() ? splits.val : !splits.test.empty() ? splits.test : names;
  for (const Files* all : {&splits.val, &splits.test, &splits.doubtful}) {
    if (all->size() == names.size()) return names;  // the user has named that split
  }
  if (splits.doubtful.empty()) {
    if (!splits.has_held_out()) return names;
    if (splits.train.empty() && !splits.others.empty()) return splits.others;
    if (splits.train_patterns.size() == 1 && splits.others.empty()) return splits.train;
  }
  std::string list;
  for (const auto& [what, files] : {std::pair{"training", &splits.train},
                                    {"validation", &splits.val},
                                    {"test", &splits.test},
                                    {"perhaps held out", &splits.doubtful},
                                    {"other", &splits.others}}) {
    if (!files->empty()) list += fmt::format("\n  {}: {}", what, list_some(*files));
  }
  bad_input(
      "{}: the files' names leave open which are meant for training.{}\n  Name those, with a list or a glob such as "
      "train*.",
      origin, list);
}

// A preprocessed folder may hold both a text and its tokens, or rows and notes about them, and only one kind is the
// data.
void require_one_kind(const Files& names, const std::string& origin) {
  constexpr const char* kNames[] = {"text", "rows", "tokens"};
  std::map<FileKind, Files> by_kind;
  for (const fs::path& name : names) by_kind[kind_of(name)].push_back(name);
  if (by_kind.size() < 2) return;
  // Many files of each kind suggest one corpus that was collected in two formats.
  const auto is_plenty = [](const auto& some) { return some.first != FileKind::tokens && some.second.size() >= kMany; };
  if (std::all_of(by_kind.begin(), by_kind.end(), is_plenty)) return;
  std::string list;
  for (const auto& [kind, files] : by_kind) {
    list += fmt::format("\n  {}: {}", kNames[static_cast<int>(kind)], list_some(files));
  }
  bad_input(
      "{}: this takes in files of several kinds, which may not all be meant as data.{}\n  Name those that are, "
      "with globs such as *{}.",
      origin, list, by_kind.rbegin()->second[0].extension().string());
}

void require_one_copy(const Files& names, const std::string& origin) {
  std::map<fs::path, fs::path> by_stem;
  for (const fs::path& name : those_of(names, [](const fs::path& one) { return kind_of(one) == FileKind::rows; })) {
    fs::path stem = name;
    while (stem.has_extension() && format_by_name(stem)) stem.replace_extension();
    if (const auto [first, is_new] = by_stem.emplace(stem, name); !is_new) {
      bad_input("{}: {} and {} look like the same rows in two formats. Name one of them, or both in a list.", origin,
                first->second.string(), name.string());
    }
  }
}

}  // namespace

bool is_backup(const fs::path& name) {
  const std::string file = lower_case(name.filename().string());
  return file.ends_with('~') || file.starts_with("~$") ||
         is_one_of(fs::path(file).extension().string(), {".bak", ".backup", ".orig", ".old", ".swp", ".tmp", ".part"});
}

std::vector<fs::path> choose_files(std::vector<fs::path> names, Split split, const std::string& origin) {
  std::erase_if(names, is_backup);
  const auto is_structured = [](const fs::path& name) {
    return kind_of(name) != FileKind::prose && !is_about_the_data(name);
  };
  if (std::none_of(names.begin(), names.end(), is_structured) && !has_splits_of_prose(names)) {
    return those_of(names, [](const fs::path& name) { return kind_of(name) == FileKind::prose; });
  }
  // A folder full of scripts may be meant as code to learn from.
  const bool has_much_code =
      those_of(names, [](const fs::path& name) { return name.extension() == ".py"; }).size() >= kMany;
  std::erase_if(names, [&](const fs::path& name) {
    return is_about_the_data(name) && !(has_much_code && name.extension() == ".py");
  });
  names = files_of_split(names, split, origin);
  require_one_kind(names, origin);
  require_one_copy(names, origin);
  return names;
}

}  // namespace snug
