// The record batches of a Parquet or Arrow IPC file.
#pragma once

#include <arrow/record_batch.h>
#include <arrow/result.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace snug {

// Gets the file's schema, and returns the numbers of the columns to read, in order.
using ChooseColumns = std::function<arrow::Result<std::vector<int>>(const arrow::Schema&)>;

class BatchSource {
 public:
  virtual ~BatchSource() = default;

  // Has the chosen columns, and is null at the end.
  virtual arrow::Result<std::shared_ptr<arrow::RecordBatch>> next() = 0;
  // Call it before each row, with the size of the row before.
  virtual arrow::Status before_row(int64_t /*bytes*/) { return arrow::Status::OK(); }
  // What the chosen columns decompress to at least, if the file says so.
  virtual double stated_bytes() const { return 0; }
};

arrow::Result<std::unique_ptr<BatchSource>> open_parquet(const std::string& path, const ChooseColumns& choose,
                                                         arrow::MemoryPool* pool);
// The file format or the stream format.
arrow::Result<std::unique_ptr<BatchSource>> open_ipc(const std::string& path, const ChooseColumns& choose,
                                                     arrow::MemoryPool* pool);

}  // namespace snug
