#include "data/records/arrow_records.hpp"

#include <dlfcn.h>

#include <bit>
#include <cmath>

#include "base/error.hpp"
#include "base/file_type.hpp"
#include "base/text.hpp"
#include "data/io/byte_reader.hpp"
#include "data/records/arrow/plugin.hpp"
#include "data/records/json_records.hpp"
#include "data/records/make_object.hpp"

namespace snug {
namespace {

struct LoadedPlugin {
  const SnugArrowPlugin* functions = nullptr;
  std::string fault;
};

LoadedPlugin load_plugin() {
  std::error_code ignored;
  const fs::path home = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  for (const char* folder : {SNUG_BUILT_PLUGINS, SNUG_INSTALLED_PLUGINS}) {
    const fs::path file = home / folder / "libsnug_arrow.so";
    if (!file.is_absolute() || !is_there(file)) continue;
    void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* const entry = library != nullptr ? dlsym(library, "snug_arrow_plugin_1") : nullptr;
    if (entry == nullptr) return {.fault = fmt::format("snug's plug-in for it does not load ({})", dlerror())};
    return {reinterpret_cast<decltype(&snug_arrow_plugin_1)>(entry)()};
  }
  return {.fault = "this snug came without Arrow C++, which reads it"};
}

// Diagnoses the common mistakes, for which Arrow only says "magic bytes not found". Returns the file's size.
int64_t check_magic(const fs::path& path, bool is_parquet, std::string_view kind) {
  const InputFile file(path);
  if (file.size() == 0) bad_input("{} is empty, and so has no rows.", path.string());
  const std::string head = file.read_up_to(0, 6);
  const std::string_view magic = is_parquet ? "PAR1" : "ARROW1";
  if (!head.starts_with(magic)) {
    if (const auto type = recognize(file))
      bad_input("{} is not {} but {}. {}", path.string(), kind, type->name, type->cure);
    if (is_parquet || !head.starts_with("\xff\xff\xff\xff")) {
      bad_input("{} is not {}: it does not begin with \"{}\". Is it damaged, or wrongly named?", path.string(), kind,
                magic);
    }
  } else if (file.size() < 2 * std::ssize(magic) || file.read_up_to(file.size() - std::ssize(magic), 6) != magic) {
    bad_input("{} is cut short: it ends at byte {}, without the footer of {}. Fetch or write it again.", path.string(),
              format_count(file.size()), kind);
  }
  return file.size();
}

class ArrowRecords : public RecordReader {
 public:
  ArrowRecords(const SnugArrowPlugin& plugin, const SnugArrowRequest& request)
      : plugin_(plugin), name_(request.path), table_(plugin.open(&request), plugin.close) {
    if (const char* const fault = plugin_.fault(table_.get())) bad_input("{}: {:.400}", name_, fault);
  }

  bool next(Record& record) override {
    if (!skip()) return false;
    RecordMembers columns(value_++->number);
    for (auto& [name, value] : columns) {
      name = text_of(*value_++, "a column's name");
      value = take_value(name);
    }
    record = make_object(std::move(columns));
    return true;
  }

  bool skip() override {
    value_ = plugin_.next(table_.get());
    if (const char* const fault = plugin_.fault(table_.get()))
      bad_input("{}: row {}: {:.400}", name_, rows_ + 1, fault);
    if (value_ == nullptr && rows_ == 0) bad_input("{} has no rows.", name_);
    if (value_ != nullptr) ++rows_;
    return value_ != nullptr;
  }

  std::string place() const override { return fmt::format("{}: row {}", name_, rows_); }

 private:
  std::string_view text_of(const SnugArrowValue& value, std::string_view column) const {
    const std::string_view text(value.text, value.number);
    if (const size_t valid = valid_utf8_bytes(text); valid < text.size()) {
      bad_input("{}: \"{:.40}\" is not UTF-8 text, at its byte {}. It is binary data, or the file is damaged.", place(),
                column, valid);
    }
    return text;
  }

  Record take_value(const std::string& column) {
    const SnugArrowValue& value = *value_++;
    switch (value.kind) {
      case SnugArrowValue::null:
        break;
      case SnugArrowValue::boolean:
        return value.number != 0;
      case SnugArrowValue::integer:
        return value.number;
      case SnugArrowValue::unsigned_integer:
        return static_cast<uint64_t>(value.number);
      case SnugArrowValue::real:
        if (const auto real = std::bit_cast<double>(value.number); std::isfinite(real)) return real;
        break;
      case SnugArrowValue::string:
        return std::string(text_of(value, column));
      case SnugArrowValue::json:
        return parse_record_value(text_of(value, column), fmt::format("{}: \"{:.40}\"", place(), column));
      case SnugArrowValue::array: {
        Record::array_t items(value.number);
        for (Record& item : items) item = take_value(column);
        return items;
      }
      case SnugArrowValue::object: {
        RecordMembers members(value.number);
        for (auto& [name, member] : members) {
          const Record key = take_value(column);
          name = key.is_string() ? key.get<std::string>() : key.dump();
          member = take_value(column);
        }
        return make_object(std::move(members));
      }
    }
    return nullptr;
  }

  const SnugArrowPlugin& plugin_;
  std::string name_;
  std::unique_ptr<SnugArrowTable, void (*)(SnugArrowTable*)> table_;
  const SnugArrowValue* value_ = nullptr;  // the next of the row
  int64_t rows_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> open_arrow_records(const fs::path& path, FileFormat format,
                                                 const ColumnFilter& is_known) {
  const bool is_parquet = format == FileFormat::parquet;
  const std::string_view kind = is_parquet ? "a Parquet file" : "an Arrow file";
  const int64_t size = check_magic(path, is_parquet, kind);
  static const LoadedPlugin plugin = load_plugin();
  if (plugin.functions == nullptr) {
    bad_input(
        "{} is {}, and {}. Install snug's .deb or tarball, or build it with scripts/build.sh, which fetches Arrow. Or "
        "export the rows as JSONL.",
        path.string(), kind, plugin.fault);
  }
  const auto ask = [](const void* filter, const char* name, int64_t bytes) {
    return (*static_cast<const ColumnFilter*>(filter))(std::string_view(name, bytes));
  };
  const SnugArrowRequest request{path.c_str(), is_parquet, DecompressionLimits().most_from(size), ask, &is_known};
  return std::make_unique<ArrowRecords>(*plugin.functions, request);
}

}  // namespace snug
