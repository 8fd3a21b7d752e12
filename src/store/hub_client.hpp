// The Hub's protocol for one repository: redirects, the token, retries, and what each refusal means.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "store/http.hpp"
#include "store/hub_settings.hpp"

namespace snug {

inline constexpr size_t kSha1Digits = 40, kSha256Digits = 64;

bool is_hex(std::string_view text, size_t digits);
// A relative path of plain names, which cannot escape from a folder.
bool is_plain_path(const std::string& text);
// NAME or OWNER/NAME.
bool is_repository_name(const std::string& text);

enum class RepositoryKind { model, dataset };

// What the Hub says of a file. Commit and hash are known to be hexadecimal, and so are safe in a path.
struct RemoteFile {
  std::string name;
  std::string commit;
  std::string hash;  // the SHA-256 of a large file, or git's SHA-1 of a small one
  int64_t size;
};

struct Description {
  std::optional<RemoteFile> file;
  // The Hub itself says so. A mirror's bare 404 may only mean that it has no copy yet.
  bool is_surely_absent = false;
};

struct TreeEntry {
  std::string path;  // from the repository's root, as the server gives it
  bool is_folder;
};

class HubClient {
 public:
  HubClient(HubSettings settings, std::string repository, RepositoryKind kind = RepositoryKind::model);

  // With `fails_fast`, it gives up after one failed attempt.
  Description describe(const std::string& revision, const std::string& name, bool fails_fast = false);

  std::string find_commit(const std::string& revision, bool fails_fast);
  // All the pages of a folder's listing. Nothing if there is no such folder.
  std::optional<std::vector<TreeEntry>> list(const std::string& commit, const std::string& folder, bool is_recursive);

  // Delivers the file from byte `from` to its end, or from its start where the server cannot resume.
  void download(const RemoteFile& file, int64_t from,
                const std::function<void(int64_t offset, std::string_view bytes)>& write);

 private:
  HttpRequest request_for(const std::string& revision, const std::string& name) const;
  Url api_address(const std::string& rest) const;
  // Gets a whole reply of the API, with retries. `what` names it in messages.
  HttpReply ask_api(const Url& url, const std::string& what, int attempts, std::string& body);
  [[noreturn]] void refuse_answer(const HttpReply& reply, const std::string& what, std::string_view fault) const;
  HttpReply follow_redirects(HttpRequest request);
  // Waits before the next attempt, or throws if there is to be none.
  void back_off(const HttpReply& reply, const std::string& name, int failures, int attempts) const;
  [[noreturn]] void refuse(const HttpReply& reply, const std::string& revision, const std::string& name) const;

  HubSettings settings_;
  std::string repository_;
  RepositoryKind kind_;
  Url endpoint_;
  std::string home_;  // the repository's path on the Hub
  HttpClient http_;
  bool has_answered_ = false;
};

}  // namespace snug
