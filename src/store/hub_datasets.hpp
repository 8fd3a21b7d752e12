// The files of a data set on the Hugging Face Hub, through the cache that `huggingface_hub` uses.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"
#include "store/hub_settings.hpp"

namespace snug {

// Whether it begins with hf://.
bool is_hub_address(std::string_view text);

// What hf://datasets/OWNER/NAME[@REVISION][/PATH] names, at one commit. PATH is a file, a folder or a glob.
class HubDataset {
 public:
  // Lists the files, and downloads none. An address of another form, or one that matches no file, is bad input.
  explicit HubDataset(const std::string& address, const std::optional<HubSettings>& settings = std::nullopt);

  // All the files that match, sorted, without dot files, and relative to the folder that download() returns.
  const std::vector<fs::path>& names() const { return names_; }
  // Whether the address names the repository or a folder, also with /* or /** after it, and not a file or a narrower
  // glob.
  bool is_folder() const { return is_folder_; }

  // Brings all of these names into the cache, or throws. Returns their folder there, which is the named one if
  // is_folder(). It may hold other files too. Any number of processes may ask at once.
  fs::path download(const std::vector<fs::path>& some_names) const;

 private:
  class Source;

  std::shared_ptr<const Source> source_;
  std::vector<fs::path> names_;
  bool is_folder_ = false;
};

}  // namespace snug
