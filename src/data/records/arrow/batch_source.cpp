#include "data/records/arrow/batch_source.hpp"

#include <arrow/buffer.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <numeric>

namespace snug {
namespace {

using arrow::Result;
using arrow::Status;

constexpr int64_t kBatchBytes = 1 << 20;

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const auto& child : field.children) add_leaves(child, leaves);
}

class ParquetSource : public BatchSource {
 public:
  Status open(const std::string& path, const ChooseColumns& choose, arrow::MemoryPool* pool) {
    // By default Arrow holds a whole row group, which may be the whole file.
    parquet::ReaderProperties pages(pool);
    pages.enable_buffered_stream();
    pages.set_buffer_size(1 << 16);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties columns(/*use_threads=*/false);
    columns.set_pre_buffer(false);
    columns.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    ARROW_RETURN_NOT_OK(builder.OpenFile(path, /*memory_map=*/false, pages));
    ARROW_ASSIGN_OR_RAISE(file_, builder.memory_pool(pool)->properties(columns)->Build());

    std::shared_ptr<arrow::Schema> schema;
    ARROW_RETURN_NOT_OK(file_->GetSchema(&schema));
    ARROW_ASSIGN_OR_RAISE(const std::vector<int> chosen, choose(*schema));
    std::vector<int> leaves, groups(file_->num_row_groups());
    for (const int column : chosen) add_leaves(file_->manifest().schema_fields.at(column), leaves);
    std::iota(groups.begin(), groups.end(), 0);

    const auto metadata = file_->parquet_reader()->metadata();
    rows_left_ = metadata->num_rows();
    const double rows = std::max(1.0, static_cast<double>(rows_left_));
    double bytes = 0;
    for (const int group : groups) {
      const auto chunks = metadata->RowGroup(group);
      for (const int leaf : leaves) bytes += static_cast<double>(chunks->ColumnChunk(leaf)->total_uncompressed_size());
    }
    // Run-length and dictionary encoding make a row almost free in the file, but not once it is decoded.
    stated_bytes_ = std::max(bytes, 16 * rows);
    file_->set_batch_size(static_cast<int64_t>(std::clamp(kBatchBytes * rows / stated_bytes_, 1.0, 128.0)));
    return file_->GetRecordBatchReader(groups, leaves).Value(&batches_);
  }

  Result<std::shared_ptr<arrow::RecordBatch>> next() override {
    ARROW_ASSIGN_OR_RAISE(auto batch, batches_->Next());
    if (batch != nullptr) rows_left_ -= batch->num_rows();
    if (batch == nullptr && rows_left_ != 0) return Status::Invalid("its footer gives another number of rows");
    return batch;
  }

  double stated_bytes() const override { return stated_bytes_; }

 private:
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  int64_t rows_left_ = 0;
  double stated_bytes_ = 0;
};

// A batch may be the whole file, and Arrow cannot read part of one. So the file is memory-mapped, and its pages are
// released as the rows are read.
class IpcSource : public BatchSource {
 public:
  Status open(const std::string& path, const ChooseColumns& choose, arrow::MemoryPool* pool) {
    ARROW_ASSIGN_OR_RAISE(file_, arrow::io::MemoryMappedFile::Open(path, arrow::io::FileMode::READ));
    ARROW_ASSIGN_OR_RAISE(const int64_t size, file_->GetSize());
    ARROW_ASSIGN_OR_RAISE(bytes_, file_->ReadAt(0, size));
    auto options = arrow::ipc::IpcReadOptions::Defaults();
    options.memory_pool = pool;
    options.use_threads = false;
    // The columns must be chosen before opening, but only opening gives the schema. So the file is opened twice.
    ARROW_RETURN_NOT_OK(open_reader(options));
    ARROW_ASSIGN_OR_RAISE(options.included_fields, choose(*(stream_ ? stream_->schema() : batches_->schema())));
    return open_reader(options);
  }

  Result<std::shared_ptr<arrow::RecordBatch>> next() override {
    if (batches_) {
      if (batches_read_ >= batches_->num_record_batches()) return nullptr;
      return batches_->ReadRecordBatch(batches_read_++);
    }
    ARROW_ASSIGN_OR_RAISE(const int64_t before, file_->Tell());
    ARROW_ASSIGN_OR_RAISE(auto batch, stream_->Next());
    if (batch != nullptr) return batch;
    // Arrow does not notice a stream that is truncated between two batches.
    ARROW_ASSIGN_OR_RAISE(const int64_t after, file_->Tell());
    if (after < bytes_->size()) return Status::Invalid("more follows the end of its stream, at byte ", after);
    if (after == before || !std::string_view(*bytes_).ends_with(std::string_view("\xff\xff\xff\xff\0\0\0\0", 8))) {
      return Status::Invalid("it ends at byte ", after, " without the mark that ends a stream");
    }
    return nullptr;
  }

  Status before_row(int64_t bytes) override {
    // Touching a mapped page past the end of a truncated file would raise SIGBUS.
    struct stat status {};
    if (fstat(file_->file_descriptor(), &status) != 0 || status.st_size < bytes_->size()) {
      return Status::Invalid("it has shrunk since it was opened");
    }
    touched_ += bytes;
    if (touched_ > kBatchBytes) {
      madvise(const_cast<uint8_t*>(bytes_->data()), bytes_->size(), MADV_DONTNEED);
      touched_ = 0;
    }
    return Status::OK();
  }

 private:
  Status open_reader(const arrow::ipc::IpcReadOptions& options) {
    if (std::string_view(*bytes_).starts_with("ARROW1")) {
      return arrow::ipc::RecordBatchFileReader::Open(file_, options).Value(&batches_);
    }
    ARROW_RETURN_NOT_OK(file_->Seek(0));
    return arrow::ipc::RecordBatchStreamReader::Open(file_, options).Value(&stream_);
  }

  std::shared_ptr<arrow::io::MemoryMappedFile> file_;
  std::shared_ptr<arrow::Buffer> bytes_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> batches_;  // one of these two is set
  std::shared_ptr<arrow::ipc::RecordBatchStreamReader> stream_;
  int batches_read_ = 0;
  int64_t touched_ = 0;
};

template <class Source>
Result<std::unique_ptr<BatchSource>> open_source(const std::string& path, const ChooseColumns& choose,
                                                 arrow::MemoryPool* pool) {
  auto source = std::make_unique<Source>();
  ARROW_RETURN_NOT_OK(source->open(path, choose, pool));
  return std::unique_ptr<BatchSource>(std::move(source));
}

}  // namespace

Result<std::unique_ptr<BatchSource>> open_parquet(const std::string& path, const ChooseColumns& choose,
                                                  arrow::MemoryPool* pool) {
  return open_source<ParquetSource>(path, choose, pool);
}

Result<std::unique_ptr<BatchSource>> open_ipc(const std::string& path, const ChooseColumns& choose,
                                              arrow::MemoryPool* pool) {
  return open_source<IpcSource>(path, choose, pool);
}

}  // namespace snug
