#include "store/http.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <exception>

#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

constexpr int64_t kMostHeaderBytes = 256 * kKiB;

// What libcurl's callbacks share.
struct Exchange {
  const HttpRequest& request;
  HttpReply reply;
  int64_t header_bytes = 0;
  Stopwatch since_heard;
  bool declined = false;      // whether the rest of the body is unwanted
  std::exception_ptr thrown;  // an exception must not pass through C
};

size_t on_header(char* data, size_t, size_t size, Exchange* exchange) {
  exchange->since_heard.lap();
  exchange->header_bytes += static_cast<int64_t>(size);
  if (exchange->header_bytes > kMostHeaderBytes) return 0;
  // Header values end up in messages, so a server must not be able to inject terminal escape sequences.
  std::string line(data, size);
  std::erase_if(line, [](unsigned char letter) { return std::iscntrl(letter) != 0; });
  line.erase(line.find_last_not_of(' ') + 1);
  if (line.starts_with("HTTP/")) {
    exchange->reply = {.status = std::atoi(line.c_str() + std::min(line.size(), line.find(' ')))};
  } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
    std::string name = line.substr(0, colon);
    std::transform(name.begin(), name.end(), name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    std::string& value = exchange->reply.headers[name];
    // A reply may spread its links over several lines.
    value = (name == "link" && !value.empty() ? value + ", " : "") +
            line.substr(std::min(line.size(), line.find_first_not_of(' ', colon + 1)));
  }
  return size;
}

size_t on_body(char* data, size_t, size_t size, Exchange* exchange) {
  try {
    exchange->declined = exchange->reply.status / 100 != 2 || !exchange->request.receive(exchange->reply, {data, size});
  } catch (...) {
    exchange->thrown = std::current_exception();
  }
  exchange->since_heard.lap();
  return exchange->declined || exchange->thrown ? 0 : size;
}

int on_tick(Exchange* exchange, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return exchange->since_heard.seconds() > exchange->request.stall_seconds ? 1 : 0;
}

// libcurl reads the proxy variables by itself, but not these.
void choose_certificates(CURL* curl) {
  const auto take = [curl](CURLoption option, const char* variable) {
    const char* const value = std::getenv(variable);
    if (value != nullptr && *value != '\0') curl_easy_setopt(curl, option, value);
  };
  for (const char* variable : {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}) take(CURLOPT_CAINFO, variable);
  take(CURLOPT_CAPATH, "SSL_CERT_DIR");
}

CURL* new_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* const curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) run_failed("cannot start libcurl.");
  return curl;
}

}  // namespace

std::optional<Url> Url::parse(const std::string& reference, const Url* base) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
  if (base != nullptr) curl_url_set(url.get(), CURLUPART_URL, base->text.c_str(), 0);
  if (reference.empty() || curl_url_set(url.get(), CURLUPART_URL, reference.c_str(), 0) != CURLUE_OK) return {};
  const auto part = [&](CURLUPart which, unsigned flags = 0) {
    char* found = nullptr;
    curl_url_get(url.get(), which, &found, flags);
    std::string copy = found == nullptr ? "" : found;
    curl_free(found);
    return copy;
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return {};
  const std::string port = part(CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
  return Url{part(CURLUPART_URL), scheme + "://" + part(CURLUPART_HOST) + (port.empty() ? "" : ":" + port)};
}

std::string percent_encode(std::string_view text) {
  const std::unique_ptr<char, void (*)(void*)> encoded(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  ensure(encoded != nullptr, "libcurl encodes any name");
  return encoded.get();
}

std::string HttpReply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient() : handle_(new_handle(), curl_easy_cleanup) {}

HttpReply HttpClient::send(const HttpRequest& request) {
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl_slist_free_all);
  for (const std::string& header : request.headers) headers.reset(curl_slist_append(headers.release(), header.c_str()));
  Exchange exchange{request};
  char cause[CURL_ERROR_SIZE] = "";

  CURL* const curl = handle_.get();
  choose_certificates(curl);
  curl_easy_setopt(curl, CURLOPT_URL, request.url.text.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.receive ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "snug");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, static_cast<long>(512 * kKiB));
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_reset(curl);  // drops the pointers into this frame, and keeps the connections

  if (exchange.thrown) std::rethrow_exception(exchange.thrown);
  HttpReply& reply = exchange.reply;
  if (code == CURLE_ABORTED_BY_CALLBACK) {
    reply.failure = fmt::format("nothing came for {} s", request.stall_seconds);
  } else if (exchange.header_bytes > kMostHeaderBytes) {
    reply.failure = fmt::format("the reply has over {} of headers", format_bytes(kMostHeaderBytes));
    reply.is_permanent = true;
  } else if (code != CURLE_OK && !exchange.declined) {
    reply.failure = *cause != '\0' ? cause : curl_easy_strerror(code);
    reply.is_permanent = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    if (reply.is_permanent) reply.failure += " (SSL_CERT_FILE names the certificates to trust)";
  }
  return std::move(reply);
}

}  // namespace snug
