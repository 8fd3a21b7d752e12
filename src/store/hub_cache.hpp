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
  HubCache(const fs::path& root, const std::string& repository);

  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::optional<std::string> commit_of(const std::string& revision) const;
  void remember_commit(const std::string& revision, const std::string& commit) const;

  bool has(const std::string& commit, const std::string& name) const;
  bool is_known_absent(const std::string& commit, const std::string& name) const;
  void remember_absent(const std::string& commit, const std::string& name) const;

  // Whether its bytes are there, perhaps from another commit.
  bool has_blob(const RemoteFile& file) const;
  // Puts the file into its snapshot, verified. It is downloaded unless another process has done so or is doing so.
  void add(const RemoteFile& file, HubClient& client) const;

 private:
  void download_blob(const RemoteFile& file, HubClient& client, const fs::path& blob) const;

  std::string repository_;
  fs::path folder_, locks_;
};

}  // namespace snug
