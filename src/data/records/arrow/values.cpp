#include "data/records/arrow/values.hpp"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>

#include <algorithm>
#include <bit>

#include "data/records/limits.hpp"

namespace snug {
namespace {

constexpr int64_t kBytesPerValue = 8;

bool lies_within(int64_t first, int64_t end, int64_t size) { return first >= 0 && first <= end && end <= size; }

arrow::Status out_of_bounds() { return arrow::Status::Invalid("a value lies outside its column"); }

}  // namespace

bool is_plain(const arrow::DataType& type) {
  const arrow::Type::type id = type.id();
  if (id == arrow::Type::DICTIONARY) return is_plain(*static_cast<const arrow::DictionaryType&>(type).value_type());
  if (!arrow::is_list_like(id) && id != arrow::Type::STRUCT) {
    return arrow::is_primitive(id) || arrow::is_string(id) || id == arrow::Type::STRING_VIEW;
  }
  const auto& fields = type.fields();
  return std::all_of(fields.begin(), fields.end(), [](const auto& field) { return is_plain(*field->type()); });
}

void RowValues::clear() {
  values_.clear();
  spelled_.clear();
  bytes_ = 0;
}

void RowValues::add(SnugArrowValue::Kind kind, int64_t number) {
  values_.push_back({kind, number, nullptr});
  bytes_ += kBytesPerValue;
}

void RowValues::add_text(std::string_view text, SnugArrowValue::Kind kind) {
  values_.push_back({kind, std::ssize(text), text.data()});
  bytes_ += kBytesPerValue + std::ssize(text);
}

template <class Array>
arrow::Status RowValues::add_number(const arrow::Array& array, int64_t at) {
  const auto value = static_cast<const Array&>(array).Value(at);
  if constexpr (std::is_same_v<Array, arrow::BooleanArray>) {
    add(SnugArrowValue::boolean, value ? 1 : 0);
  } else if constexpr (std::is_same_v<Array, arrow::HalfFloatArray>) {
    add(SnugArrowValue::real, std::bit_cast<int64_t>(arrow::util::Float16::FromBits(value).ToDouble()));
  } else if constexpr (std::is_floating_point_v<decltype(value)>) {
    add(SnugArrowValue::real, std::bit_cast<int64_t>(static_cast<double>(value)));
  } else {
    add(std::is_signed_v<decltype(value)> ? SnugArrowValue::integer : SnugArrowValue::unsigned_integer,
        static_cast<int64_t>(value));
  }
  return arrow::Status::OK();
}

template <class Array>
arrow::Status RowValues::add_binary(const arrow::Array& array, int64_t at) {
  const auto& texts = static_cast<const Array&>(array);
  const int64_t size = texts.value_data() ? texts.value_data()->size() : 0;
  if (!lies_within(texts.value_offset(at), texts.value_offset(at + 1), size)) return out_of_bounds();
  add_text(texts.GetView(at));
  return arrow::Status::OK();
}

arrow::Status RowValues::add_view(const arrow::BinaryViewArray& array, int64_t at) {
  constexpr int kFirstDataBuffer = 2;
  const auto& view = array.raw_values()[at];
  const auto& buffers = array.data()->buffers;
  if (view.size() < 0) return out_of_bounds();
  if (!view.is_inline()) {
    const int64_t buffer = int64_t{view.ref.buffer_index} + kFirstDataBuffer;
    if (buffer < kFirstDataBuffer || buffer >= std::ssize(buffers) || buffers[buffer] == nullptr ||
        !lies_within(view.ref.offset, int64_t{view.ref.offset} + view.size(), buffers[buffer]->size())) {
      return out_of_bounds();
    }
  }
  add_text(array.GetView(at));
  return arrow::Status::OK();
}

template <class Array>
arrow::Status RowValues::add_list(const arrow::Array& array, int64_t at, int depth) {
  constexpr bool kIsMap = std::is_same_v<Array, arrow::MapArray>;
  const auto& lists = static_cast<const Array&>(array);
  const int64_t first = lists.value_offset(at), end = lists.value_offset(at + 1);
  if (!lies_within(first, end, lists.values()->length())) return out_of_bounds();
  add(kIsMap ? SnugArrowValue::object : SnugArrowValue::array, end - first);
  for (int64_t item = first; item < end; ++item) {
    if constexpr (kIsMap) {
      ARROW_RETURN_NOT_OK(add_cell(*lists.keys(), item, depth + 1));
      ARROW_RETURN_NOT_OK(add_cell(*lists.items(), item, depth + 1));
    } else {
      ARROW_RETURN_NOT_OK(add_cell(*lists.values(), item, depth + 1));
    }
  }
  return arrow::Status::OK();
}

// Arrow gives every struct in a column the union of all their fields. A null field was absent from the original row, so
// it is dropped.
arrow::Status RowValues::add_struct(const arrow::StructArray& array, int64_t at, int depth) {
  const size_t object = values_.size();
  add(SnugArrowValue::object);
  for (int field = 0; field < array.num_fields(); ++field) {
    const size_t key = values_.size();
    const int64_t bytes_before = bytes_;
    add_text(array.type()->field(field)->name());
    ARROW_RETURN_NOT_OK(add_cell(*array.field(field), at, depth + 1));
    if (values_[key + 1].kind != SnugArrowValue::null) {
      ++values_[object].number;
      continue;
    }
    values_.resize(key);
    bytes_ = bytes_before + 1;
  }
  return arrow::Status::OK();
}

arrow::Status RowValues::add_other(const arrow::Array& array, int64_t at) {
  if (!arrow::is_fixed_width(array.type_id())) {
    return arrow::Status::CapacityError("snug does not read the type ", array.type()->name(),
                                        ". Cast it to a list, a struct or a string");
  }
  ARROW_ASSIGN_OR_RAISE(const auto scalar, array.GetScalar(at));
  add_text(spelled_.emplace_back(scalar->ToString()));
  return arrow::Status::OK();
}

arrow::Status RowValues::add_cell(const arrow::Array& array, int64_t at, int depth) {
  using arrow::Type;
  if (at < 0 || at >= array.length()) return out_of_bounds();
  if (bytes_ > kLongestRecord)
    return arrow::Status::CapacityError("the row is longer than ", kLongestRecord >> 20, " MiB");
  if (depth >= kDeepestRecord && array.num_fields() > 0) {
    return arrow::Status::CapacityError("the row is nested more than ", kDeepestRecord, " deep");
  }
  const bool has_bitmap = array.null_bitmap_data() != nullptr;
  if (array.type_id() == Type::NA || (has_bitmap && array.IsNull(at))) {
    add(SnugArrowValue::null);
    return arrow::Status::OK();
  }
  // clang-format off
  switch (array.type_id()) {
    case Type::BOOL: return add_number<arrow::BooleanArray>(array, at);
    case Type::INT8: return add_number<arrow::Int8Array>(array, at);
    case Type::INT16: return add_number<arrow::Int16Array>(array, at);
    case Type::INT32: return add_number<arrow::Int32Array>(array, at);
    case Type::INT64: return add_number<arrow::Int64Array>(array, at);
    case Type::UINT8: return add_number<arrow::UInt8Array>(array, at);
    case Type::UINT16: return add_number<arrow::UInt16Array>(array, at);
    case Type::UINT32: return add_number<arrow::UInt32Array>(array, at);
    case Type::UINT64: return add_number<arrow::UInt64Array>(array, at);
    case Type::HALF_FLOAT: return add_number<arrow::HalfFloatArray>(array, at);
    case Type::FLOAT: return add_number<arrow::FloatArray>(array, at);
    case Type::DOUBLE: return add_number<arrow::DoubleArray>(array, at);
    case Type::STRING: case Type::BINARY: return add_binary<arrow::BinaryArray>(array, at);
    case Type::LARGE_STRING: case Type::LARGE_BINARY: return add_binary<arrow::LargeBinaryArray>(array, at);
    case Type::STRING_VIEW: case Type::BINARY_VIEW: return add_view(static_cast<const arrow::BinaryViewArray&>(array), at);
    case Type::LIST: return add_list<arrow::ListArray>(array, at, depth);
    case Type::LARGE_LIST: return add_list<arrow::LargeListArray>(array, at, depth);
    case Type::FIXED_SIZE_LIST: return add_list<arrow::FixedSizeListArray>(array, at, depth);
    case Type::MAP: return add_list<arrow::MapArray>(array, at, depth);
    case Type::STRUCT: return add_struct(static_cast<const arrow::StructArray&>(array), at, depth);
    case Type::DICTIONARY: case Type::EXTENSION: break;
    default: return add_other(array, at);
  }
  // clang-format on
  if (array.type_id() == Type::DICTIONARY) {
    const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
    return add_cell(*coded.dictionary(), coded.GetValueIndex(at), depth);
  }
  const auto& extended = static_cast<const arrow::ExtensionArray&>(array);
  ARROW_RETURN_NOT_OK(add_cell(*extended.storage(), at, depth));
  if (extended.extension_type()->extension_name() == "arrow.json" && values_.back().kind == SnugArrowValue::string) {
    values_.back().kind = SnugArrowValue::json;
  }
  return arrow::Status::OK();
}

}  // namespace snug
