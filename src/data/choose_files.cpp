#include "data/choose_files.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <map>

#include "base/error.hpp"
#include "data/records/record_reader.hpp"

namespace snug {
namespace {

using Words = std::initializer_list<std::string_view>;
using Files = std::vector<fs::path>;

bool is_one_of(std::string_view word, Words words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::string in_lower_case(const fs::path& name) {
  std::string text = name.string();
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

// The runs of letters in the path: "data/train-00001.parquet" has "train", and "constraints.jsonl" does not.
bool has_word(const fs::path& name, Words words) {
  const std::string text = in_lower_case(name);
  const auto is_letter = [](unsigned char letter) { return std::isalpha(letter) != 0 || letter > 127; };
  for (auto at = text.begin(); (at = std::find_if(at, text.end(), is_letter)) != text.end();) {
    const auto end = std::find_if_not(at, text.end(), is_letter);
    if (is_one_of({at, end}, words)) return true;
    at = end;
  }
  return false;
}

bool is_named_train(const fs::path& name) { return has_word(name, {"train", "training"}); }
bool is_named_val(const fs::path& name) {
  return !is_named_train(name) && has_word(name, {"val", "valid", "validation", "dev", "eval"});
}
bool is_named_test(const fs::path& name) { return !is_named_train(name) && has_word(name, {"test", "testing"}); }
bool is_held_out(const fs::path& name) { return is_named_val(name) || is_named_test(name); }

// What describes a data set or made it.
bool is_about_the_data(const fs::path& name) {
  const std::string file = in_lower_case(name.filename());
  const std::string stem = file.substr(0, file.find('.'));
  return is_one_of(stem, {"readme", "license", "licence", "notice", "citation", "changelog", "datasheet"}) ||
         is_one_of(file, {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "meta.pkl",
                          "requirements.txt", "thumbs.db"}) ||
         is_one_of(fs::path(file).extension().string(),
                   {".py", ".sh", ".ipynb", ".toml", ".yaml", ".yml", ".lock", ".log", ".png", ".jpg", ".svg"}) ||
         (file.starts_with("cache-") && file.ends_with(".arrow"));  // what `datasets` keeps of a map()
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

// As WikiText's: train.txt beside test.txt. Source code with train.cpp and a test is no such thing.
bool has_splits_of_prose(const Files& names) {
  const Files plain = those_of(names, [](const fs::path& name) {
    return has_word(name.filename(), {"txt", "raw", "tokens"}) && !is_about_the_data(name);
  });
  return std::any_of(plain.begin(), plain.end(), is_named_train) &&
         std::any_of(plain.begin(), plain.end(), is_held_out);
}

Files files_of_split(const Files& names, Split split) {
  Files chosen = split == Split::train ? those_of(names, std::not_fn(is_held_out)) : those_of(names, is_named_val);
  if (chosen.empty() && split == Split::val) chosen = those_of(names, is_named_test);
  return chosen.empty() ? names : chosen;
}

std::string list_some(const Files& names) {
  constexpr size_t kMostShown = 5;
  std::string list;
  for (size_t at = 0; at < std::min(kMostShown, names.size()); ++at) list += (at > 0 ? ", " : "") + names[at].string();
  return names.size() > kMostShown ? fmt::format("{} and {} more", list, names.size() - kMostShown) : list;
}

// A prepared folder holds the text and its tokens, or rows and the notes on them.
void require_one_kind(const Files& names, const std::string& origin) {
  constexpr const char* kNames[] = {"text", "rows", "tokens"};
  std::map<FileKind, Files> by_kind;
  for (const fs::path& name : names) by_kind[kind_of(name)].push_back(name);
  if (by_kind.size() < 2) return;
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
  const std::string file = in_lower_case(name.filename());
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
  std::erase_if(names, is_about_the_data);
  names = files_of_split(names, split);
  require_one_kind(names, origin);
  require_one_copy(names, origin);
  return names;
}

}  // namespace snug
