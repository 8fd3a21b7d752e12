// One repository in the Hugging Face cache: blobs/HASH has the bytes, snapshots/COMMIT/FILE links to them,
// refs/REVISION holds a commit, and .no_exist/COMMIT/FILE marks what a commit lacks.
#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "store/hub_client.hpp"

namespace snug {

class HubCache {
 public:
  HubCache(const fs::path& root, const std::string& repository, RepositoryKind kind = RepositoryKind::model);

  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::optional<std::string> commit_of(const std::string& revision) const;
  void remember_commit(const std::string& revision, const std::string& commit) const;

  // Reads a small file in the repository's folder. Empty if it is absent.
  std::optional<std::string> read(const fs::path& name) const;
  // Writes a small file atomically. A failure is only a warning, which names `commit`, since only offline runs need
  // these files.
  void write(const fs::path& name, const std::string& content, const std::string& commit) const;

  bool has(const std::string& commit, const std::string& name) const;
  bool is_known_absent(const std::string& commit, const std::string& name) const;
  void remember_absent(const std::string& commit, const std::string& name) const;

  // Refuses a file that is too large for plain HTTP, unless its bytes are there.
  void require_obtainable(const RemoteFile& file, int64_t largest_file) const;
  // Puts the file into its snapshot, verified. It is downloaded unless another process has done so or is doing so.
  void add(const RemoteFile& file, HubClient& client) const;

 private:
  void download_blob(const RemoteFile& file, HubClient& client, const fs::path& blob) const;

  std::string repository_;
  RepositoryKind kind_;
  fs::path folder_, locks_;
};

}  // namespace snug
