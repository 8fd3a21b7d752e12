#include "store/hub_settings.hpp"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/error.hpp"
#include "base/text.hpp"

namespace snug {
namespace {

// Falls back to `older_name` if `name` is not set.
std::string variable(const char* name, const char* older_name = nullptr) {
  const char* const value = std::getenv(name);
  if (value != nullptr && *value != '\0') return value;
  return older_name == nullptr ? "" : variable(older_name);
}

fs::path home_folder() {
  if (std::string home = variable("HOME"); !home.empty()) return home;
  const passwd* const user = getpwuid(getuid());
  return user == nullptr ? "." : user->pw_dir;
}

// As Python's os.path.expandvars: $NAME and ${NAME}, which stay as they are if there is no such variable.
std::string expand_variables(std::string text) {
  const auto is_in_name = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  for (size_t at = 0; (at = text.find('$', at)) != std::string::npos;) {
    const bool is_braced = text[at + 1] == '{';
    const size_t first = at + (is_braced ? 2 : 1);
    size_t end = first;
    while (is_in_name(text[end])) ++end;
    const char* const value = std::getenv(text.substr(first, end - first).c_str());
    if (value == nullptr || (is_braced && text[end] != '}')) {
      at = end;
      continue;
    }
    text.replace(at, end + (is_braced ? 1 : 0) - at, value);
    at += std::string_view(value).size();
  }
  return text;
}

fs::path path_from(const std::string& value, const fs::path& otherwise) {
  if (value.empty()) return otherwise;
  const bool is_at_home = value == "~" || value.starts_with("~/");
  return expand_variables(is_at_home ? home_folder().string() + value.substr(1) : value);
}

bool is_on(const std::string& value) {
  const auto words = {"1", "on", "yes", "true"};
  return std::any_of(words.begin(), words.end(),
                     [&](const char* word) { return strcasecmp(word, value.c_str()) == 0; });
}

std::string read_token(const fs::path& file) {
  if (is_on(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return "";
  std::string token = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
  // A shared HF_HOME may hold another user's token file, which is not readable.
  if (token.empty() && access(file.c_str(), R_OK) == 0) token = read_text(file, 64 * kKiB);
  // A line break would end the header.
  std::erase_if(token, [](unsigned char letter) { return std::isgraph(letter) == 0; });
  return token;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const fs::path caches = path_from(variable("XDG_CACHE_HOME"), home_folder() / ".cache");
  const fs::path home = path_from(variable("HF_HOME"), caches / "huggingface");
  HubSettings settings{
      .cache = fs::absolute(path_from(variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home / "hub")),
      .token = read_token(path_from(variable("HF_TOKEN_PATH"), home / "token")),
      .offline = is_on(variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"))};
  if (std::string endpoint = variable("HF_ENDPOINT"); !endpoint.empty()) settings.endpoint = std::move(endpoint);
  if (const std::string timeout = variable("HF_HUB_DOWNLOAD_TIMEOUT"); !timeout.empty()) {
    char* end = nullptr;
    settings.stall_seconds = std::strtod(timeout.c_str(), &end);
    if (*end != '\0' || !(settings.stall_seconds > 0)) {
      bad_input("HF_HUB_DOWNLOAD_TIMEOUT is \"{}\", and must be a number of seconds above 0.", timeout);
    }
  }
  return settings;
}

}  // namespace snug
