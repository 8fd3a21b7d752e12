#include "data/records/arrow/plugin.hpp"

#include <arrow/array.h>
#include <arrow/memory_pool.h>

#include <set>

#include "data/records/arrow/batch_source.hpp"
#include "data/records/arrow/values.hpp"
#include "data/records/limits.hpp"

// A CapacityError carries one of snug's own messages. Any other error status is reported as a damaged file, or as a
// lack of memory.
struct SnugArrowTable {
 public:
  void open(const SnugArrowRequest& request) {
    most_bytes_ = request.most_bytes;
    guard([&] {
      const auto open_source = request.is_parquet ? snug::open_parquet : snug::open_ipc;
      const auto choose = [&](const arrow::Schema& schema) { return choose_columns(schema, request); };
      ARROW_ASSIGN_OR_RAISE(source_, open_source(request.path, choose, &pool_));
      return source_->stated_bytes() > static_cast<double>(most_bytes_) ? too_large() : arrow::Status::OK();
    });
  }

  const SnugArrowValue* next() {
    if (fault_.empty() && !has_ended_) guard([&] { return read_row(); });
    return fault_.empty() && !has_ended_ ? row_.data() : nullptr;
  }

  const char* fault() const { return fault_.empty() ? nullptr : fault_.c_str(); }

 private:
  static constexpr int64_t kMostMemory = int64_t{2} << 30;

  template <class Action>
  void guard(const Action& action) {
    arrow::Status status;
    try {
      status = action();
    } catch (const std::exception& error) {
      status = arrow::Status::Invalid(error.what());
    }
    if (status.ok()) return;
    const std::string cause = status.message().substr(0, std::min<size_t>(200, status.message().find('\n')));
    if (status.IsCapacityError()) {
      fault_ = cause + ".";
    } else if (status.IsOutOfMemory() || cause.find("Out of memory") != std::string::npos) {
      fault_ = "a page or a batch needs more than " + std::to_string(kMostMemory >> 30) +
               " GiB, or more memory than there is. The file is damaged, or must be written in smaller batches.";
    } else {
      fault_ = "the file is damaged or cut short (" + cause + "). Fetch or write it again.";
    }
  }

  arrow::Status too_large() const {
    return arrow::Status::CapacityError("the rows decompress to more than ", most_bytes_ >> 20,
                                        " MiB, the limit for a file of this size. If this is really your data, "
                                        "export it as JSONL");
  }

  arrow::Result<std::vector<int>> choose_columns(const arrow::Schema& schema, const SnugArrowRequest& request) {
    names_ = schema.field_names();
    if (names_.empty() || names_.size() > snug::kMostTableColumns) {
      return arrow::Status::CapacityError("it has ", names_.size(), " columns, and may have 1 to ",
                                          snug::kMostTableColumns);
    }
    std::vector<int> plain;
    std::set<std::string> known;
    for (int at = 0; at < schema.num_fields(); ++at) {
      if (snug::is_plain(*schema.field(at)->type())) plain.push_back(at);
      if (!request.is_known(request.context, names_[at].data(), std::ssize(names_[at]))) continue;
      if (!known.insert(names_[at]).second)
        return arrow::Status::CapacityError("two columns are named \"", names_[at], "\"");
      chosen_.push_back(at);
    }
    // The caller will reject a table without known columns, and needs its values to suggest which columns to use.
    if (chosen_.empty()) chosen_ = plain;
    // At least one column must be read to count the rows.
    return chosen_.empty() ? std::vector<int>{0} : chosen_;
  }

  arrow::Status read_row() {
    ARROW_RETURN_NOT_OK(source_->before_row(row_.bytes()));
    while (batch_ == nullptr || row_in_batch_ >= batch_->num_rows()) {
      batch_ = nullptr;
      ARROW_ASSIGN_OR_RAISE(batch_, source_->next());
      has_ended_ = batch_ == nullptr;
      if (has_ended_) return arrow::Status::OK();
      ARROW_RETURN_NOT_OK(batch_->Validate());
      if (batch_->num_columns() < std::ssize(chosen_)) return arrow::Status::Invalid("a column is missing");
      row_in_batch_ = 0;
    }
    row_.clear();
    row_.add(SnugArrowValue::object, std::ssize(names_));
    for (int at = 0, read = 0; at < std::ssize(names_); ++at) {
      row_.add_text(names_[at]);
      if (read < std::ssize(chosen_) && chosen_[read] == at) {
        ARROW_RETURN_NOT_OK(row_.add_cell(*batch_->column(read++), row_in_batch_));
      } else {
        row_.add(SnugArrowValue::null);
      }
    }
    ++row_in_batch_;
    bytes_ += row_.bytes();
    return bytes_ > most_bytes_ ? too_large() : arrow::Status::OK();
  }

  // A damaged file can ask for any size. The proxy counts this file's bytes apart from those of other files.
  arrow::ProxyMemoryPool counted_{arrow::system_memory_pool()};
  arrow::CappedMemoryPool pool_{&counted_, kMostMemory};
  std::unique_ptr<snug::BatchSource> source_;
  std::vector<std::string> names_;
  std::vector<int> chosen_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  int64_t row_in_batch_ = 0;
  snug::RowValues row_;
  int64_t bytes_ = 0;
  int64_t most_bytes_ = 0;
  bool has_ended_ = false;
  std::string fault_;
};

const SnugArrowPlugin* snug_arrow_plugin_1() {
  static constexpr SnugArrowPlugin kPlugin = {
      .open =
          [](const SnugArrowRequest* request) {
            auto table = std::make_unique<SnugArrowTable>();
            table->open(*request);
            return table.release();
          },
      .next = [](SnugArrowTable* table) { return table->next(); },
      .fault = [](const SnugArrowTable* table) { return table->fault(); },
      .close = [](SnugArrowTable* table) { delete table; },
  };
  return &kPlugin;
}
