// What goes beside a model's weights and config.json: the tokenizer's files, the chat template and the generation
// config.
#pragma once

#include <map>

#include "job/job.hpp"

namespace snug {

// The files are read on construction, so that no save depends on a folder that may be gone by then.
class SideFiles {
 public:
  SideFiles() = default;
  // A model's files as they are, except that generation also stops on its tokenizer's end token.
  SideFiles(const ModelFolder& folder, const Model& model);
  // The files for what the job trains: its tokenizer, its one template, and every end token that it teaches.
  explicit SideFiles(const Job& job);

  void write(const fs::path& folder) const;

 private:
  void copy(const fs::path& folder, const std::vector<fs::path>& names);
  void copy_all(const ModelFolder& folder);
  void use_tokenizer(const Location& named, const Tokenizer& tokenizer, const Model& model);
  void keep_ids(const Tokenizer& tokenizer, const Model& model);
  void use_files_of(const Tokenizer& tokenizer, const Model& model);
  void use_template(const std::string& jinja);
  void stop_on(const std::vector<int32_t>& taught, const Model& model, std::optional<int32_t> foreign);

  std::map<fs::path, std::string> contents_;
};

// The id to put in place of the special ids of the model's config, if those belong to another tokenizer than the job's.
std::optional<int32_t> foreign_end_of_text(const Job& job);

}  // namespace snug
