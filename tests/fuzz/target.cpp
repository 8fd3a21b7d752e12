#include "tests/fuzz/target.hpp"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/log.hpp"
#include "data/io/decompressor.hpp"

namespace snug::fuzz {

bool Target::accepts(std::string_view input) const {
  static const Folder folder;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder.path())) fs::remove_all(entry);
  setenv("SNUG_CACHE", (folder / "cache").c_str(), 1);
  log::forward_warnings([](std::string_view) {});
  return passes([&] { feed(input, folder); });
}

std::vector<std::string> files_in(std::string_view input, size_t count) {
  constexpr std::string_view kSeparator = "\n====\n";
  std::vector<std::string> files(count);
  for (std::string& file : files) {
    file = input.substr(0, input.find(kSeparator));
    input.remove_prefix(std::min(input.size(), file.size() + kSeparator.size()));
  }
  return files;
}

void refuse_compressed(std::string_view input) {
  if (compression_of(input)) bad_input("the input is compressed.");
}

bool passes(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    if (error.status() != ExitStatus::bad_input) throw;
    return false;
  }
}

void require(bool holds, const std::string& property) {
  if (!holds) throw std::logic_error("this does not hold: " + property);
}

void require_to_pass(const std::string& property, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    require(false, property + "\n" + error.what());
  }
}

}  // namespace snug::fuzz
