// What `snug data` shows of the files and their first rows.
#pragma once

#include <optional>
#include <set>

#include "data/data_files.hpp"
#include "data/masked_ids.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace snug {

struct FilePreview {
  fs::path path;
  FileFormat format;
  std::optional<int64_t> rows;  // 1 for a text file, and empty for a token file
  std::set<std::string> shapes, used_columns, ignored_columns;
};
// It reads all rows.
FilePreview preview_file(const DataFile& file, const Columns& columns);

struct RowPreview {
  std::string place;
  MaskedIds row;  // with loss on the ids that are targets
};
// The first rows of data.train in file order, before truncation and packing. Plain text and token files have none.
std::vector<RowPreview> first_rows(const DataFiles& files, int64_t count, const Config& config,
                                   const Tokenizer* tokenizer);

}  // namespace snug
