#include "store/user_files.hpp"

#include "base/fingerprint.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "store/model_folder.hpp"

namespace snug {
namespace {

constexpr const char* kOwnFiles = ".snug-files.json";
constexpr int64_t kMostListBytes = 16 * kMiB;

// A hash to detect edits. It is empty for weights, which nobody edits and which are too large to read again, and for
// validation.json, which snug itself rewrites.
std::string content_mark(const fs::path& file) {
  constexpr int64_t kMostBytes = 256 * kMiB;
  if (file.extension() == ".safetensors" || file.filename() == kValidationFile) return "";
  return format_fingerprint(fingerprint(InputFile(file).read_up_to(0, kMostBytes)));
}

// Empty if the list is absent or damaged.
Json files_listed_in(const fs::path& list) {
  if (!fs::is_regular_file(list)) return Json::object();
  const Json fields = Json::parse(InputFile(list).read_up_to(0, kMostListBytes), nullptr, false);
  return fields.is_object() && fields.value("files", Json()).is_object() ? fields.at("files") : Json::object();
}

void link_or_copy(const fs::path& from, const fs::path& to) {
  if (fs::is_symlink(from)) return fs::copy_symlink(from, to);
  std::error_code no_links;
  fs::create_hard_link(from, to, no_links);
  if (no_links) fs::copy_file(from, to);
}

}  // namespace

void list_own_files(const fs::path& folder) {
  Json files = Json::object();
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path().lexically_relative(folder).string()] = content_mark(entry.path());
  }
  write_file(folder / kOwnFiles, Json{{"files", files}}.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

void carry_user_files(const fs::path& folder, const fs::path& successor) {
  if (!fs::is_directory(fs::symlink_status(folder))) return;
  const Json own = files_listed_in(folder / kOwnFiles);
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    const fs::path name = entry.path().lexically_relative(folder);
    fs::path target = successor / name;
    const bool is_file = fs::is_regular_file(entry.symlink_status());
    if (fs::is_directory(entry.symlink_status())) {
      if (fs::is_empty(entry)) fs::create_directories(target);
      continue;
    }
    if (name == kOwnFiles) continue;
    if (is_file && own.contains(name.string()) && own.at(name.string()) == content_mark(entry.path())) continue;
    if (is_there(target)) {
      if (is_file && fs::is_regular_file(target) && content_mark(target) == content_mark(entry.path())) continue;
      // Choose a name that is unused in the old folder, since its other files may still be carried over.
      target = successor / unused_path(entry.path().string() + ".bak").lexically_relative(folder);
      log::info("{} is written anew, and what it held stays as {}", entry.path().string(), target.filename().string());
    }
    fs::create_directories(target.parent_path());
    link_or_copy(entry.path(), target);
  }
}

std::optional<fs::path> reason_to_keep(const fs::path& checkpoint) {
  if (fs::is_symlink(checkpoint)) return std::nullopt;  // only the link would go
  if (!fs::is_directory(checkpoint)) return checkpoint;
  const Json own = files_listed_in(checkpoint / "checkpoint.json");
  for (const auto& entry : fs::recursive_directory_iterator(checkpoint)) {
    const std::string name = entry.path().lexically_relative(checkpoint).string();
    if (fs::is_regular_file(entry.symlink_status()) && name != "checkpoint.json" && !own.contains(name)) {
      return entry.path();
    }
  }
  return std::nullopt;
}

void keep_checkpoint(const fs::path& checkpoint, const std::string& reason) {
  const fs::path note = checkpoint / "keep";
  if (fs::is_symlink(checkpoint) || reason_to_keep(checkpoint) || is_there(note)) return;
  write_file(note, fmt::format("{} Remove this file, and output.keep applies to this checkpoint again.\n", reason));
}

fs::path unused_path(const fs::path& path) {
  fs::path unused = path;
  for (int number = 2; is_there(unused); ++number) unused = fmt::format("{}.{}", path.string(), number);
  return unused;
}

}  // namespace snug
