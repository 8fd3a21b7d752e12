#include "weights/streamed_weights.hpp"

#include <algorithm>
#include <cstring>
#include <exception>

#include "base/error.hpp"
#include "kernels/cpu/widen.hpp"

namespace snug {
namespace {

std::span<float> as_floats(std::span<std::byte> bytes) {
  return {reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float)};
}

// Fills `to` in `dtype` from read(first, values), which gives fp32.
void fill_as(DType dtype, std::span<std::byte> to, const auto& read) {
  if (dtype == DType::f32) return read(0, as_floats(to));
  const int64_t count = std::ssize(to) / size_of(dtype);
  std::vector<float> piece;
  for (int64_t done = 0; done < count; done += kSourcePiece) {
    piece.resize(std::min(kSourcePiece, count - done));
    read(done, piece);
    std::transform(piece.begin(), piece.end(), reinterpret_cast<Bf16*>(to.data()) + done,
                   [](float x) { return to_bf16(x); });
  }
}

void read_cached(const StoredTensor& tensor, int64_t first, DType dtype, std::span<std::byte> to) {
  if (tensor.dtype == stored_name_of(dtype))
    return tensor.file->read(tensor.offset + first * size_of(dtype), to.data(), std::ssize(to));
  fill_as(dtype, to, [&](int64_t from, std::span<float> values) { tensor.read(first + from, values); });
}

}  // namespace

void StreamedWeights::read_uncached(const StoredTensor& tensor, int64_t first, DType dtype, std::span<std::byte> to) {
  const int64_t stored = tensor.float_bytes(), wanted = size_of(dtype);
  const auto convert = [&](int64_t done, std::span<const std::byte> piece) {
    const std::span<std::byte> part = to.subspan(done / stored * wanted, piece.size() / stored * wanted);
    if (tensor.dtype == stored_name_of(dtype)) {
      std::memcpy(part.data(), piece.data(), piece.size());
    } else if (tensor.dtype == "BF16") {
      cpu::widen_bf16(piece.data(), as_floats(part));
    } else {
      fill_as(dtype, part,
              [&](int64_t from, std::span<float> values) { tensor.decode(&piece[from * stored], values); });
    }
  };
  reader_.read(*tensor.file, tensor.offset + first * stored, std::ssize(to) / wanted * stored, convert);
}

void StreamedWeights::read(const Parameter& parameter, int64_t first, DType dtype, std::span<std::byte> to,
                           bool is_shared) {
  const StoredWeight* stored = source_.stored(parameter);
  std::exception_ptr failure;
  try {
    if (stored == nullptr || stored->nf4) {
      fill_as(dtype, to, [&](int64_t from, std::span<float> values) { source_(parameter, first + from, values); });
    } else if (is_shared) {
      read_cached(stored->tensor, first, dtype, to);
    } else {
      read_uncached(stored->tensor, first, dtype, to);
    }
  } catch (const Error&) {
    failure = std::current_exception();
  }
  // A file that has changed is the cause of any failure to read it, and spoils a read that succeeds.
  if (stored != nullptr) stored->tensor.file->require_unchanged();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace snug
