#include "cli/version.hpp"

#include <curl/curl.h>
#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.h>
#include <openssl/crypto.h>
#include <utf8proc.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "runtime/cuda_device.hpp"
#include "runtime/world.hpp"

namespace snug {

extern const char kCommit[];  // cmake/commit.cmake writes it

namespace {

std::string pcre2_version() {
  std::array<char, 64> text{};
  pcre2_config(PCRE2_CONFIG_VERSION, text.data());
  const std::string with_date = text.data();
  return with_date.substr(0, with_date.find(' '));
}

}  // namespace

std::string describe_version() {
  const dnnl_version_t& dnnl = *dnnl_version();
  std::string devices = SNUG_DEVICES;
  for (const std::string& sentence : rejected_hopper_kernels()) devices += "\n" + sentence;
  return fmt::format(
      "snug {} (commit {})\n"
      "{}\n"
      "built with {}\n"
      "runs with {}, oneDNN {}.{}.{}, libcurl {}, OpenSSL {}, PCRE2 {}, utf8proc {}",
      SNUG_VERSION, kCommit, devices, SNUG_BUILT_WITH, mpi_version(), dnnl.major, dnnl.minor, dnnl.patch,
      curl_version_info(CURLVERSION_NOW)->version, OpenSSL_version(OPENSSL_VERSION_STRING), pcre2_version(),
      utf8proc_version());
}

}  // namespace snug
