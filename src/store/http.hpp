// Single HTTP requests, on libcurl. Redirects and retries are the caller's.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace snug {

struct Url {
  std::string text;
  std::string origin;  // "https://host:8443": no password and no signature, so a message may show it

  // Nothing, unless the result is an http or https address. `reference` may be relative to `base`.
  static std::optional<Url> parse(const std::string& reference, const Url* base = nullptr);
};

// For one segment of a path, so a slash is encoded too.
std::string percent_encode(std::string_view text);

struct HttpReply {
  int status = 0;
  std::map<std::string, std::string> headers;  // by their names in lower case
  std::string failure;                         // why the request failed, if it did
  bool is_permanent = false;                   // whether a retry would fail in the same way

  std::string header(const std::string& name) const;  // empty where there is none
};

struct HttpRequest {
  Url url;
  std::vector<std::string> headers;  // "Name: value"
  double stall_seconds;
  // Takes each piece of a 2xx reply's body, and returns whether to go on. Without it, the request is a HEAD.
  std::function<bool(const HttpReply& reply, std::string_view piece)> receive;
};

// Keeps its connections open between requests. Proxies and certificates come from the usual variables.
class HttpClient {
 public:
  HttpClient();

  HttpReply send(const HttpRequest& request);

 private:
  std::unique_ptr<void, void (*)(void*)> handle_;
};

}  // namespace snug
