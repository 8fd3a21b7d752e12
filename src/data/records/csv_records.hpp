// CSV and TSV, as programs and spreadsheets save them.
#pragma once

#include "data/records/record_reader.hpp"

namespace snug {

std::unique_ptr<RecordReader> open_csv_records(const fs::path& path, const ColumnFilter& is_known);

}  // namespace snug
