#include "store/draft_folder.hpp"

#include <fcntl.h>

#include <cstdio>
#include <system_error>

#include "base/error.hpp"

namespace snug {
namespace {

fs::path hidden_beside(const fs::path& target, const char* suffix) {
  return target.parent_path() / ("." + target.filename().string() + suffix);
}

// Afterwards `draft` names the old folder, if there was one.
void put_in_place(const fs::path& draft, const fs::path& target) {
  if (!fs::exists(fs::symlink_status(target))) return fs::rename(draft, target);
  if (renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) == 0) return;
  // NFS and others cannot swap two names. There, the target is absent for a moment, but no data is ever lost.
  const fs::path old = hidden_beside(target, ".old");
  fs::remove_all(old);
  fs::rename(target, old);
  try {
    fs::rename(draft, target);
  } catch (const fs::filesystem_error&) {
    fs::rename(old, target);
    throw;
  }
  fs::rename(old, draft);
}

}  // namespace

fs::path draft_path(const fs::path& target) { return hidden_beside(target, ".draft"); }

void replace_file(const fs::path& path, std::string_view content) {
  const fs::path draft = draft_path(path);
  fs::remove(draft);
  write_file(draft, content);
  fs::rename(draft, path);
  sync_to_disk(path.parent_path());
}

DraftFolder::DraftFolder(const fs::path& target)
    : target_(target.has_filename() ? target : target.parent_path()), draft_(draft_path(target_)) {
  std::error_code error;
  if (const fs::path old = hidden_beside(target_, ".old"); is_there(old) && !is_there(target_))
    fs::rename(old, target_);
  fs::remove_all(draft_, error);
  if (!error) fs::create_directories(draft_, error);
  if (error) run_failed("cannot make the folder {}: {}.", draft_.string(), error.message());
}

DraftFolder::~DraftFolder() {
  std::error_code ignored;
  fs::remove_all(draft_, ignored);
}

void DraftFolder::publish() {
  try {
    for (const auto& entry : fs::recursive_directory_iterator(draft_)) {
      const fs::file_status status = entry.symlink_status();
      if (fs::is_regular_file(status) || fs::is_directory(status)) sync_to_disk(entry.path());
    }
    sync_to_disk(draft_);
    put_in_place(draft_, target_);
    sync_to_disk(target_.has_parent_path() ? target_.parent_path() : ".");
  } catch (const fs::filesystem_error& error) {
    run_failed("cannot write {}: {}.", target_.string(), error.code().message());
  }
}

}  // namespace snug
