// Parquet and Arrow IPC, through the plug-in in arrow/. It is opened on first use: Arrow C++ is 50 MB that most runs do
// not need, and that a build may lack.
#pragma once

#include "data/records/record_reader.hpp"

namespace snug {

std::unique_ptr<RecordReader> open_arrow_records(const fs::path& path, FileFormat format, const ColumnFilter& is_known);

}  // namespace snug
