#include "store/hub_client.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cmath>
#include <set>
#include <thread>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

constexpr size_t kLongestId = 200;
constexpr int kMostRedirects = 10;
constexpr int64_t kLargestPage = 16 * kMiB;
constexpr size_t kMostPages = 100'000, kMostEntries = 2'000'000;
constexpr int64_t kLongestPauseSeconds = 300;
// Fewer attempts until the server first answers, so that a machine without a network fails soon.
constexpr int kAttemptsAtFirstContact = 3;

std::optional<int64_t> parse_count(std::string_view text) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || end != text.data() + text.size() || count < 0) return std::nullopt;
  return count;
}

bool is_redirect(const HttpReply& reply) { return reply.status / 100 == 3; }
bool is_web_page(const HttpReply& reply) { return reply.header("content-type").starts_with("text/html"); }

bool is_fault(const HttpReply& reply) {
  constexpr int kTransient[] = {408, 429, 500, 502, 503, 504};
  return !reply.failure.empty() || std::count(std::begin(kTransient), std::end(kTransient), reply.status) > 0;
}

std::string hash_of(const HttpReply& reply) {
  std::string tag = reply.header(reply.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  return tag;
}

// A redirect's Content-Length is that of its own body, not of the file.
std::optional<int64_t> size_of(const HttpReply& reply) {
  const bool is_linked = is_redirect(reply) || reply.headers.contains("x-linked-size");
  return parse_count(reply.header(is_linked ? "x-linked-size" : "content-length"));
}

// The Hub rate-limits in windows of minutes, and sends `RateLimit: "resolvers";r=0;t=55` when a window's quota is used
// up.
int64_t seconds_to_wait(const HttpReply& reply) {
  constexpr std::string_view kNoneLeft = ";r=0;t=";
  std::string limit = reply.header("ratelimit");
  std::erase(limit, ' ');
  if (const size_t at = limit.find(kNoneLeft); reply.status == 429 && at != std::string::npos) {
    limit.erase(0, at + kNoneLeft.size());
    if (const auto seconds = parse_count(limit.substr(0, limit.find_first_of(";,")))) return *seconds;
  }
  return parse_count(reply.header("retry-after")).value_or(0);
}

// From `Link: <ADDRESS>; rel="next", <ADDRESS>; rel="last"`.
std::optional<std::string> next_page(const HttpReply& reply) {
  const std::string links = reply.header("link");
  for (size_t open = links.find('<'), close; (close = links.find('>', open)) != std::string::npos;) {
    std::string address = links.substr(open + 1, close - open - 1);
    open = links.find('<', close);
    std::string parameters = links.substr(close, open - close);
    std::erase_if(parameters, [](char letter) { return letter == ' ' || letter == '"' || letter == '\''; });
    if (parameters.find(";rel=next") != std::string::npos) return address;
  }
  return std::nullopt;
}

// Empty unless it is a string.
std::string text_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

Url parse_endpoint(const std::string& text) {
  std::optional<Url> url = Url::parse(text);
  if (!url) bad_input("HF_ENDPOINT is \"{}\", and must be an address that begins with https:// or http://.", text);
  url->text.erase(url->text.find_last_not_of('/') + 1);
  return *url;
}

}  // namespace

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_plain_path(const std::string& text) {
  const auto is_legal = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.' || letter == '/';
  };
  const std::string framed = "/" + text + "/";
  return text.size() <= kLongestId && std::all_of(text.begin(), text.end(), is_legal) &&
         framed.find("//") == std::string::npos && framed.find("/.") == std::string::npos;
}

// In the cache, "--" stands for the slash.
bool is_repository_name(const std::string& text) {
  return is_plain_path(text) && std::count(text.begin(), text.end(), '/') <= 1 && text.find("--") == std::string::npos;
}

HubClient::HubClient(HubSettings settings, std::string repository, RepositoryKind kind)
    : settings_(std::move(settings)),
      repository_(std::move(repository)),
      kind_(kind),
      endpoint_(parse_endpoint(settings_.endpoint)),
      home_((kind == RepositoryKind::dataset ? "datasets/" : "") + repository_) {}

HttpRequest HubClient::request_for(const std::string& revision, const std::string& name) const {
  std::string address = fmt::format("{}/{}/resolve/{}", endpoint_.text, home_, percent_encode(revision));
  for (const fs::path& part : fs::path(name)) address += "/" + percent_encode(part.string());
  return {{address, endpoint_.origin}, {"Accept-Encoding: identity"}, settings_.stall_seconds};
}

HttpReply HubClient::follow_redirects(HttpRequest request) {
  for (int redirects = 0;; ++redirects) {
    HttpRequest sent = request;
    if (request.url.origin == endpoint_.origin && !settings_.token.empty()) {
      sent.headers.push_back("Authorization: Bearer " + settings_.token);
    }
    HttpReply reply = http_.send(sent);
    has_answered_ = has_answered_ || reply.status != 0;
    if (!reply.failure.empty() || !is_redirect(reply)) return reply;

    const std::optional<Url> next = Url::parse(reply.header("location"), &request.url);
    if (!next || redirects == kMostRedirects) {
      return {.failure = next ? "it redirects in a circle" : "it redirects to no web address", .is_permanent = true};
    }
    // A HEAD request stops at the Hub's redirect, since the storage server does not send the commit.
    if (!request.receive && next->origin != request.url.origin && reply.headers.contains("x-repo-commit")) return reply;
    request.url = *next;
  }
}

void HubClient::back_off(const HttpReply& reply, const std::string& name, int failures, int attempts) const {
  const std::string cause = reply.failure.empty() ? fmt::format("HTTP status {}", reply.status) : reply.failure;
  if (reply.is_permanent || failures >= (has_answered_ ? attempts : std::min(attempts, kAttemptsAtFirstContact))) {
    run_failed("cannot download {} of {} from {}: {}.\n  {}", name, repository_, endpoint_.origin, cause,
               has_answered_ ? "The same command goes on from what has arrived."
                             : "Check the network, HTTPS_PROXY and HF_ENDPOINT, or name a folder that has the files.");
  }
  const int64_t asked = std::min(kLongestPauseSeconds, seconds_to_wait(reply));
  const double pause = std::max(static_cast<double>(asked), std::ldexp(settings_.first_pause_seconds, failures - 1));
  log::info("{} of {}: {}; trying again in {}", name, repository_, cause, format_duration(pause));
  std::this_thread::sleep_for(std::chrono::duration<double>(pause));
}

void HubClient::refuse(const HttpReply& reply, const std::string& revision, const std::string& name) const {
  const std::string code = reply.header("x-error-code"), message = reply.header("x-error-message");
  const std::string_view advice =
      settings_.token.empty() ? "set HF_TOKEN to an access token, or run `hf auth login`"
                              : "check that the token in HF_TOKEN or from `hf auth login` is valid and may read it";
  if (code == "GatedRepo") {
    bad_input("{} is gated. Ask for access at {}/{}, and {}.", repository_, endpoint_.origin, home_, advice);
  }
  if (code == "RevisionNotFound") bad_input("{} has no branch, tag or commit named {}.", repository_, revision);
  if (message == "Invalid credentials in Authorization header") {
    bad_input("{} refuses the token, which may have expired. Set HF_TOKEN to a valid one, or run `hf auth login`.",
              endpoint_.origin);
  }
  if (code == "RepoNotFound" || reply.status == 401) {
    bad_input("{} has no {} {}. Check the spelling. If it is private, {}.", endpoint_.origin,
              kind_ == RepositoryKind::dataset ? "data set" : "model", repository_, advice);
  }
  bad_input("{} refuses {} of {} with HTTP status {}{}. Check the name, HF_ENDPOINT and any proxy, and {}.",
            endpoint_.origin, name, repository_, reply.status, message.empty() ? "" : " (" + message + ")", advice);
}

Description HubClient::describe(const std::string& revision, const std::string& name, bool fails_fast) {
  HttpReply reply;
  for (int failures = 1; is_fault(reply = follow_redirects(request_for(revision, name))); ++failures) {
    back_off(reply, name, failures, fails_fast ? 1 : settings_.attempts);
  }
  const std::string code = reply.header("x-error-code");
  if (reply.status == 404 && (code.empty() || code == "EntryNotFound")) return {.is_surely_absent = !code.empty()};
  if (reply.status >= 400) refuse(reply, revision, name);

  const std::string commit = reply.header("x-repo-commit"), hash = hash_of(reply);
  const std::optional<int64_t> size = size_of(reply);
  if (!is_hex(commit, kSha1Digits) || !(is_hex(hash, kSha1Digits) || is_hex(hash, kSha256Digits)) || !size) {
    refuse_answer(reply, name, "no valid commit, hash and size");
  }
  return {RemoteFile{name, commit, hash, *size}};
}

void HubClient::refuse_answer(const HttpReply& reply, const std::string& what, std::string_view fault) const {
  run_failed(
      "{} answers for {} of {} with {}, not as the Hub does. Check HF_ENDPOINT, and whether the network wants "
      "you to sign in.",
      endpoint_.origin, what, repository_, is_web_page(reply) ? "a web page" : fault);
}

Url HubClient::api_address(const std::string& rest) const {
  const char* const kind = kind_ == RepositoryKind::dataset ? "datasets" : "models";
  return {fmt::format("{}/api/{}/{}/{}", endpoint_.text, kind, repository_, rest), endpoint_.origin};
}

HttpReply HubClient::ask_api(const Url& url, const std::string& what, int attempts, std::string& body) {
  const auto receive = [&](const HttpReply&, std::string_view piece) {
    return std::ssize(body.append(piece)) <= kLargestPage;
  };
  for (int failures = 1;; ++failures) {
    body.clear();
    HttpReply reply = follow_redirects({url, {}, settings_.stall_seconds, receive});
    if (std::ssize(body) > kLargestPage) refuse_answer(reply, what, "over " + format_bytes(kLargestPage));
    if (!is_fault(reply)) return reply;
    back_off(reply, what, failures, attempts);
  }
}

std::string HubClient::find_commit(const std::string& revision, bool fails_fast) {
  if (is_hex(revision, kSha1Digits)) return revision;
  const std::string what = "the revision " + revision;
  std::string body;
  const Url url = api_address(fmt::format("revision/{}?expand=sha", percent_encode(revision)));
  const HttpReply reply = ask_api(url, what, fails_fast ? 1 : settings_.attempts, body);
  if (reply.status >= 400) refuse(reply, revision, what);
  std::string commit = text_in(Json::parse(body, nullptr, false), "sha");
  if (!is_hex(commit, kSha1Digits)) refuse_answer(reply, what, "no valid commit");
  return commit;
}

std::optional<std::vector<TreeEntry>> HubClient::list(const std::string& commit, const std::string& folder,
                                                      bool is_recursive) {
  const std::string what = "the list of files";
  std::optional<Url> url = api_address(fmt::format("tree/{}{}?recursive={}&expand=false", commit,
                                                   folder.empty() ? "" : "/" + percent_encode(folder), is_recursive));
  std::vector<TreeEntry> entries;
  for (std::set<std::string> asked = {url->text};;) {
    std::string body;
    // Like a redirect, a page on another host is asked for without the token.
    const HttpReply reply = ask_api(*url, what, settings_.attempts, body);
    const std::string code = reply.header("x-error-code");
    if (asked.size() == 1 && reply.status == 404 && (code.empty() || code == "EntryNotFound")) return std::nullopt;
    if (reply.status >= 400) refuse(reply, commit, what);

    const Json page = Json::parse(body, nullptr, false);
    if (!page.is_array()) refuse_answer(reply, what, "no JSON array");
    for (const Json& entry : page) {
      const std::string type = text_in(entry, "type");
      if (type != "file" && type != "directory") refuse_answer(reply, what, "what is neither a file nor a folder");
      entries.push_back({text_in(entry, "path"), type == "directory"});
    }
    if (entries.size() > kMostEntries) {
      bad_input("{} lists over {} files there. Name a folder further down.", repository_, format_count(kMostEntries));
    }
    const std::optional<std::string> next = next_page(reply);
    if (!next) return entries;
    url = Url::parse(*next, &*url);
    if (!url || !asked.insert(url->text).second || asked.size() > kMostPages) {
      refuse_answer(reply, what, "pages that lead to no end");
    }
  }
}

void HubClient::download(const RemoteFile& file, int64_t from,
                         const std::function<void(int64_t, std::string_view)>& write) {
  for (int failures = 0; from < file.size;) {
    // Each attempt begins at the Hub, since the storage's signed addresses expire.
    HttpRequest request = request_for(file.commit, file.name);
    if (from > 0) request.headers.push_back(fmt::format("Range: bytes={}-", from));
    std::optional<int64_t> at;
    std::string objection;
    request.receive = [&](const HttpReply& reply, std::string_view piece) {
      if (!at) {
        at = reply.status == 206 ? from : 0;
        if (reply.status == 206 && !reply.header("content-range").starts_with(fmt::format("bytes {}-", from))) {
          objection = "it sends another part than the one asked for";
        }
        if (is_web_page(reply)) objection = "it sends a web page in place of the file";
      }
      if (objection.empty() && std::ssize(piece) > file.size - *at) objection = "it sends more than the file's size";
      if (!objection.empty()) return false;
      write(*at, piece);
      *at += std::ssize(piece);
      return true;
    };

    HttpReply reply = follow_redirects(request);
    if (at == file.size && objection.empty()) return;
    if (reply.status >= 400 && !is_fault(reply)) refuse(reply, file.commit, file.name);
    if (!is_fault(reply)) reply.failure = objection.empty() ? "the reply ends before the file does" : objection;
    if (objection.empty() && at.value_or(0) > from) {
      from = at.value_or(0);
      failures = 0;
    }
    back_off(reply, file.name, ++failures, settings_.attempts);
  }
}

}  // namespace snug
