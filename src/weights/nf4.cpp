#include "weights/nf4.hpp"

#include "base/error.hpp"
#include "kernels/cpu/nf4.hpp"
#include "runtime/host.hpp"

namespace snug {
namespace {

std::vector<float> transposed(const std::vector<float>& matrix, int64_t rows, int64_t columns) {
  std::vector<float> flipped(matrix.size());
  for (int64_t at = 0; at < rows * columns; ++at) flipped[at % columns * rows + at / columns] = matrix[at];
  return flipped;
}

}  // namespace

std::vector<std::byte> packed_nf4(const Parameter& parameter, const WeightSource& source) {
  const Nf4Layout& layout = parameter.nf4.value();
  if (const StoredWeight* stored = source.stored(parameter); stored != nullptr && stored->nf4) {
    if (stored->nf4->layout() == layout) return stored->nf4->read();
    bad_input("{}: the scales of {} are {}quantised again. Set bnb_4bit_use_double_quant to {} in config.json.",
              stored->tensor.file->path().string(), stored->tensor.name, layout.is_nested ? "not " : "",
              !layout.is_nested);
  }
  cpu::Nf4Quantizer quantizer(layout, host_threads());
  std::vector<float> piece, whole;
  for (int64_t first = 0; first < layout.elements; first += kSourcePiece) {
    piece.resize(std::min(kSourcePiece, layout.elements - first));
    source(parameter, first, piece);
    parameter.inputs_first ? void(whole.insert(whole.end(), piece.begin(), piece.end())) : quantizer.append(piece);
  }
  if (parameter.inputs_first) quantizer.append(transposed(whole, parameter.shape[0], parameter.shape[1]));
  return quantizer.finish();
}

void Nf4Reader::read(const Parameter& parameter, const Nf4Layout& layout,
                     const std::function<std::vector<std::byte>()>& pack, int64_t first, std::span<float> values) {
  if (parameter.name != name_) {
    name_.clear();
    packed_ = pack();
    flipped_.clear();
    if (parameter.inputs_first) {
      flipped_.resize(layout.elements);
      cpu::expand_nf4(layout, packed_.data(), 0, flipped_);
      flipped_ = transposed(flipped_, parameter.shape[1], parameter.shape[0]);
    }
    name_ = parameter.name;
  }
  if (!parameter.inputs_first) return cpu::expand_nf4(layout, packed_.data(), first, values);
  std::copy_n(flipped_.begin() + first, values.size(), values.begin());
}

WeightSource through_nf4(WeightSource source, const Model& model, const Nf4Settings& settings) {
  std::map<std::string, Parameter> quantized;
  for (const Parameter& parameter : parameters_of(model, {}, settings)) {
    const StoredWeight* stored = source.stored(parameter);
    if (parameter.nf4 && (stored == nullptr || !stored->nf4)) quantized[parameter.name] = parameter;
  }
  return [source = std::move(source), quantized, reader = Nf4Reader()](const Parameter& parameter, int64_t first,
                                                                       std::span<float> values) mutable {
    const auto found = quantized.find(parameter.name);
    if (found == quantized.end()) return source(parameter, first, values);
    const Parameter& matrix = found->second;
    reader.read(
        matrix, matrix.nf4.value(), [&] { return packed_nf4(matrix, source); }, first, values);
  };
}

}  // namespace snug
