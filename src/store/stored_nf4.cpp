#include "store/stored_nf4.hpp"

#include <cmath>
#include <cstddef>

#include "base/error.hpp"
#include "base/json.hpp"

namespace snug {
namespace {

constexpr const char* kStateSuffix = ".quant_state.bitsandbytes__nf4";
constexpr uint64_t kLargestSide = 1 << 24;

[[noreturn]] void refuse(const StoredTensor& codes, const std::string& fault) {
  bad_input("{}: the NF4 tensor {} {}. Download it again, or start from the model that it was made of.",
            codes.file->path().string(), codes.name, fault);
}

Json read_state(const StoredTensor& codes, const StoredTensor& stored) {
  const Json state =
      Json::parse(stored.file->read_up_to(stored.offset, std::min(stored.bytes(), kMiB)), nullptr, false);
  const auto is_side = [](const Json& size) { return size.is_number_unsigned() && size > 0 && size <= kLargestSide; };
  const Json shape = state.is_object() ? state.value("shape", Json()) : Json();
  if (!shape.is_array() || shape.size() != 2 || !is_side(shape[0]) || !is_side(shape[1]))
    refuse(codes, "has no valid shape");
  if (state.value("blocksize", Json()) != kNf4Block || state.value("nested_blocksize", Json(kNf4Group)) != kNf4Group)
    refuse(codes, fmt::format("is not in blocks of {} and groups of {}", kNf4Block, kNf4Group));
  if (!state.value("nested_offset", Json(0)).is_number()) refuse(codes, "has no valid nested_offset");
  return state;
}

}  // namespace

bool StoredNf4::is_among(const std::string& name, const StoredTensors& tensors) {
  return tensors.contains(name + kStateSuffix);
}

std::optional<StoredNf4> StoredNf4::take(const StoredTensor& codes, StoredTensors& tensors) {
  const auto stored_state = tensors.extract(codes.name + kStateSuffix);
  if (!stored_state) return std::nullopt;
  const Json state = read_state(codes, stored_state.mapped());
  StoredNf4 matrix;
  matrix.shape_ = state.at("shape").get<std::vector<int64_t>>();
  const Nf4Layout layout = matrix.layout_ = {matrix.shape_[0] * matrix.shape_[1], state.contains("nested_offset")};
  matrix.offset_ = state.value("nested_offset", 0.0f);

  // bnb_4bit_quant_storage may have given the codes another dtype, which changes none of their bytes.
  if (codes.bytes() != ceil_div(layout.elements, 2)) refuse(codes, "does not have the size that its shape calls for");
  matrix.bytes_.push_back({codes, Nf4Layout::codes()});
  const auto add = [&](const char* suffix, DType dtype, int64_t elements, int64_t offset) {
    const auto part = tensors.extract(codes.name + suffix);
    if (!part || part.mapped().elements != elements || (part.mapped().dtype == "U8") != (dtype == DType::bytes))
      refuse(codes, fmt::format("has no valid {}", suffix));
    (dtype == DType::bytes ? matrix.bytes_ : matrix.numbers_).push_back({part.mapped(), offset});
  };
  add(".quant_map", DType::f32, std::size(Nf4Header().values), offsetof(Nf4Header, values));
  add(".absmax", layout.is_nested ? DType::bytes : DType::f32, layout.blocks(), layout.scales());
  if (!layout.is_nested) return matrix;
  add(".nested_quant_map", DType::f32, std::size(Nf4Header().nested_values), offsetof(Nf4Header, nested_values));
  add(".nested_absmax", DType::f32, layout.groups(), layout.group_scales());
  return matrix;
}

std::vector<std::byte> StoredNf4::read() const {
  std::vector<std::byte> packed(layout_.bytes());
  for (const auto& [tensor, offset] : bytes_) tensor.file->read(tensor.offset, &packed[offset], tensor.bytes());
  reinterpret_cast<Nf4Header*>(packed.data())->offset = offset_;
  for (const auto& [tensor, offset] : numbers_) {
    const std::span values(reinterpret_cast<float*>(&packed[offset]), tensor.elements);
    tensor.read(0, values);
    if (!std::isfinite(offset_) || !std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); }))
      refuse(bytes_.front().tensor, "has a scale that is not finite");
  }
  return packed;
}

}  // namespace snug
