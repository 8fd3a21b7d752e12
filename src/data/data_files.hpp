// Resolves the entries of data.train and data.val to files, and detects what each holds.
#pragma once

#include <string>
#include <vector>

#include "data/choose_files.hpp"
#include "data/records/columns.hpp"

namespace snug {

struct FoundFiles {
  std::vector<fs::path> files;        // in the byte order of their paths
  std::vector<fs::path> passed_over;  // found in a folder, and not data
};

// `entry` is a file, a folder, a glob, or the hf:// URI of a data set, whose chosen files are downloaded.
// choose_files() selects from a folder, but never `config_file`. Finding no file is bad input, and the message starts
// with `origin`.
FoundFiles find_data(const fs::path& entry, Split split, const std::string& origin, const fs::path& config_file = {});

struct DataFile {
  enum class Holds { tokens, documents, masked_rows, pairs };  // the last two have loss on only some of their tokens

  fs::path path;
  FileFormat format = FileFormat::text;
  Holds holds = Holds::documents;

  bool has_rows() const { return format != FileFormat::text && format != FileFormat::tokens; }
};

// Reads the start of each file. A column that `columns` names and none of them has is bad input.
class FileInspector {
 public:
  explicit FileInspector(const Columns& columns) : columns_(columns) {}

  DataFile inspect(const fs::path& path);
  void require_given_columns() const { columns_.require_among(seen_); }

 private:
  const Columns& columns_;
  std::set<std::string> seen_;
};

struct DataFiles {
  std::vector<std::vector<DataFile>> train;  // for each entry
  std::vector<DataFile> val;
  std::vector<fs::path> passed_over;
};

// Duplicates are removed. Files of data.val are removed from data.train, unless that would leave nothing to train on.
DataFiles list_data_files(const Config& config, bool reads_train, bool reads_val);

}  // namespace snug
