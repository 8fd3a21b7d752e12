#include "store/safetensors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <tuple>

#include "base/error.hpp"
#include "base/file_type.hpp"
#include "base/json.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kLargestHeader = 100'000'000;
constexpr int64_t kPieceElements = 1 << 18;
constexpr uint64_t kLargestCount = uint64_t{1} << 56;

// Types that snug cannot read are known too, because a file may hold such a tensor that nobody asks for.
constexpr std::pair<std::string_view, int> kElementBytes[] = {
    {"F32", 4},     {"F16", 2},  {"BF16", 2}, {"F64", 8}, {"F8_E4M3", 1}, {"F8_E5M2", 1},
    {"F8_E8M0", 1}, {"BOOL", 1}, {"U8", 1},   {"I8", 1},  {"U16", 2},     {"I16", 2},
    {"U32", 4},     {"I32", 4},  {"U64", 8},  {"I64", 8}, {"C64", 8}};

int64_t element_bytes(std::string_view dtype) {
  for (const auto& [name, bytes] : kElementBytes) {
    if (name == dtype) return bytes;
  }
  return 0;
}

float from_half(uint16_t bits) {
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  const bool is_finite = (bits & 0x7c00) != 0x7c00;
  // The multiplication moves the exponent's bias from 15 to 127. Subnormals are converted separately, since a math
  // library may have set the processor's denormals-are-zero flag.
  const float value = (bits & 0x7c00) == 0 ? static_cast<float>(bits & 0x3ff) * 0x1p-24F
                      : is_finite          ? std::bit_cast<float>(magnitude) * 0x1p112F
                                           : std::bit_cast<float>(magnitude | 0x7f800000);
  return (bits & 0x8000) != 0 ? -value : value;
}

int64_t count_elements(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

[[noreturn]] void damaged(const InputFile& file, const std::string& cause) {
  bad_input("{} is damaged: {}. Download or copy it again.", file.path().string(), cause);
}

[[noreturn]] void cut_short(const InputFile& file, int64_t needed) {
  bad_input("{} is cut short: it has {} bytes and needs at least {}. Download or copy it again.", file.path().string(),
            format_count(file.size()), format_count(needed));
}

std::string read_header(const InputFile& file) {
  uint64_t length = 0;
  if (file.size() >= kLengthBytes) file.read(0, &length, kLengthBytes);
  const bool is_plausible = length <= kLargestHeader && file.read_up_to(kLengthBytes, 1) == "{";
  if (!is_plausible) {
    if (const auto type = recognize(file)) {
      bad_input("{} is not a safetensors file but {}. {}", file.path().string(), type->name, type->cure);
    }
    if (file.size() <= kLengthBytes) cut_short(file, kLengthBytes + 2);
    bad_input("{} is not a safetensors file: it does not begin with a JSON header of at most 100 MB.",
              file.path().string());
  }
  const auto bytes = static_cast<int64_t>(length);
  if (kLengthBytes + bytes > file.size()) cut_short(file, kLengthBytes + bytes);
  return file.read_up_to(kLengthBytes, bytes);
}

std::vector<int64_t> read_counts(const InputFile& file, const std::string& name, const Json& entry, const char* field) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() < kLargestCount;
  };
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count)) {
    damaged(file, fmt::format("the tensor {} has no valid {}", name, field));
  }
  return list->get<std::vector<int64_t>>();
}

StoredTensor read_entry(const std::shared_ptr<const InputFile>& file, const std::string& name, const Json& entry,
                        int64_t data_start) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string())
    damaged(*file, fmt::format("the tensor {} has no valid dtype", name));
  StoredTensor tensor{.name = name,
                      .dtype = dtype->get<std::string>(),
                      .shape = read_counts(*file, name, entry, "shape"),
                      .file = file};
  int64_t bytes = element_bytes(tensor.dtype);
  if (bytes == 0) {
    bad_input("{}: the tensor {} has the unknown type {}. snug reads F32, F16 and BF16.", file->path().string(), name,
              tensor.dtype);
  }
  bool overflows = false;
  for (const int64_t size : tensor.shape) overflows |= __builtin_mul_overflow(bytes, size, &bytes);
  const std::vector<int64_t> range = read_counts(*file, name, entry, "data_offsets");
  if (overflows || range.size() != 2 || range[1] - range[0] != bytes) {
    damaged(*file, fmt::format("the tensor {} is {} of shape [{}], which does not match its data_offsets [{}]", name,
                               tensor.dtype, fmt::join(tensor.shape, ", "), fmt::join(range, ", ")));
  }
  tensor.elements = count_elements(tensor.shape);
  tensor.offset = data_start + range[0];
  return tensor;
}

void check_tiling(const InputFile& file, const StoredTensors& tensors, int64_t data_start) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> ranges;
  for (const auto& [name, tensor] : tensors) {
    ranges.emplace_back(tensor.offset, tensor.bytes(), name);
  }
  std::sort(ranges.begin(), ranges.end());
  int64_t end = data_start;
  for (const auto& [offset, bytes, name] : ranges) {
    if (offset < end) damaged(file, fmt::format("the tensor {} overlaps another", name));
    if (offset > end) damaged(file, fmt::format("there is a gap before the tensor {}", name));
    end += bytes;
  }
  if (end > file.size()) cut_short(file, end);
  if (end < file.size()) damaged(file, fmt::format("{} bytes follow the last tensor", format_count(file.size() - end)));
}

}  // namespace

StoredTensors open_safetensors(const fs::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  const std::string text = read_header(*file);
  const Json header = parse_json_object(text, "the header of " + path.string());
  const int64_t data_start = kLengthBytes + std::ssize(text);
  StoredTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") {
      tensors.emplace(name, read_entry(file, name, entry, data_start));
    } else if (!entry.is_null() &&
               !(entry.is_object() && std::all_of(entry.begin(), entry.end(), std::mem_fn(&Json::is_string)))) {
      damaged(*file, "its __metadata__ holds more than strings");
    }
  }
  check_tiling(*file, tensors, data_start);
  return tensors;
}

void StoredTensor::read(int64_t first, std::span<float> values) const {
  const int64_t count = std::ssize(values);
  ensure(first >= 0 && first + count <= elements, "a read stays inside its tensor");
  if (dtype == "F32") return file->read(offset + 4 * first, values.data(), 4 * count);
  std::vector<std::byte> piece;
  for (int64_t done = 0; done < count; done += kPieceElements) {
    const std::span<float> part = values.subspan(done, std::min(kPieceElements, count - done));
    piece.resize(part.size() * float_bytes());
    file->read(offset + float_bytes() * (first + done), piece.data(), std::ssize(piece));
    decode(piece.data(), part);
  }
}

int64_t StoredTensor::float_bytes() const {
  if (dtype == "F32" || dtype == "F16" || dtype == "BF16") return element_bytes(dtype);
  bad_input("{}: the tensor {} is {}, and snug reads F32, F16 and BF16. Use a release of the model in one of those.",
            file->path().string(), name, dtype);
}

void StoredTensor::decode(const std::byte* bytes, std::span<float> values) const {
  const auto convert = [&](auto to_value) {
    for (size_t at = 0; at < values.size(); ++at) {
      uint16_t bits = 0;
      std::memcpy(&bits, bytes + 2 * at, 2);
      values[at] = to_value(bits);
    }
  };
  if (float_bytes() == 4) {
    std::memcpy(values.data(), bytes, values.size_bytes());
  } else if (dtype == "F16") {
    convert([](uint16_t bits) { return from_half(bits); });
  } else {
    convert([](uint16_t bits) { return to_float(Bf16{bits}); });
  }
}

void StoredTensor::read_bytes(int64_t first, std::span<std::byte> bytes) const {
  ensure(first >= 0 && first + std::ssize(bytes) <= elements, "a read stays inside its tensor");
  if (dtype != "U8") damaged(*file, fmt::format("the tensor {} is {}, and not U8", name, dtype));
  file->read(offset + first, bytes.data(), std::ssize(bytes));
}

int64_t StoredTensor::bytes() const { return elements * element_bytes(dtype); }

std::string_view stored_name_of(DType dtype) {
  ensure(dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::bytes,
         "a stored tensor is fp32, bf16 or bytes");
  return dtype == DType::f32 ? "F32" : dtype == DType::bf16 ? "BF16" : "U8";
}

SafetensorsWriter::SafetensorsWriter(const fs::path& path, std::vector<TensorDeclaration> tensors, StoredTensors copied)
    : file_(path), tensors_(std::move(tensors)), copied_(std::move(copied)) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t end = 0;
  const auto declare = [&](const std::string& name, std::string_view dtype, const std::vector<int64_t>& shape) {
    ensure(!header.contains(name), "a file's tensors have different names");
    const int64_t begin = end;
    end += count_elements(shape) * element_bytes(dtype);
    header[name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {begin, end}}};
  };
  for (const TensorDeclaration& tensor : tensors_) declare(tensor.name, stored_name_of(tensor.dtype), tensor.shape);
  for (const auto& [name, tensor] : copied_) declare(name, tensor.dtype, tensor.shape);
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const uint64_t length = text.size();
  file_.write(&length, kLengthBytes);
  file_.write(text);
}

void SafetensorsWriter::append(std::span<const float> values) {
  std::vector<Bf16> rounded;
  while (!values.empty()) {
    while (left_ == 0) {
      ensure(next_ < tensors_.size(), "a file gets no more values than it declared");
      left_ = count_elements(tensors_[next_++].shape);
    }
    const std::span<const float> piece = values.first(std::min<int64_t>({left_, std::ssize(values), kPieceElements}));
    if (tensors_[next_ - 1].dtype == DType::f32) {
      file_.write(piece.data(), 4 * std::ssize(piece));
    } else if (tensors_[next_ - 1].dtype == DType::bytes) {
      const std::vector<uint8_t> bytes(piece.begin(), piece.end());
      file_.write(bytes.data(), std::ssize(bytes));
    } else {
      rounded.resize(piece.size());
      std::transform(piece.begin(), piece.end(), rounded.begin(), [](float value) { return to_bf16(value); });
      file_.write(rounded.data(), 2 * std::ssize(rounded));
    }
    left_ -= std::ssize(piece);
    values = values.subspan(piece.size());
  }
}

void SafetensorsWriter::finish() {
  while (next_ < tensors_.size()) left_ += count_elements(tensors_[next_++].shape);
  ensure(left_ == 0, "a file gets all the values that it declared");
  for (const auto& [name, tensor] : copied_) {
    for (int64_t done = 0; done < tensor.bytes(); done += kMiB) {
      std::string piece(std::min(kMiB, tensor.bytes() - done), '\0');
      tensor.file->read(tensor.offset + done, piece.data(), std::ssize(piece));
      file_.write(piece);
    }
  }
  file_.finish();
}

}  // namespace snug
