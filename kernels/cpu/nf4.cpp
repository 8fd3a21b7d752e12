// Expanding is a table lookup for each element, in even shares of each matrix; bound by writing 4 bytes an element.
#include "kernels/cpu/nf4.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/nf4.hpp"

namespace snug::cpu {
namespace {

template <size_t N>
std::array<float, N - 1> midpoints_of(const float (&values)[N]) {
  std::array<float, N - 1> midpoints;
  for (size_t at = 0; at + 1 < N; ++at) midpoints[at] = (values[at] + values[at + 1]) / 2;
  return midpoints;
}

// Divides up to N values by their largest magnitude, which it returns, and gives each the index of the nearest value
// of a table. bitsandbytes multiplies a whole block by the reciprocal, and divides a shorter one.
template <size_t N, size_t kMidpoints>
float quantize_block(std::span<const float> values, const std::array<float, kMidpoints>& midpoints,
                     std::array<int32_t, N>& codes) {
  constexpr float kLeastScale = 1e-38f;
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  const float scale = std::max(largest, kLeastScale), reciprocal = largest > 0 ? 1 / scale : 0;
  std::array<float, N> scaled{};
  for (size_t at = 0; at < values.size() && largest > 0; ++at)
    scaled[at] = values.size() == N ? values[at] * reciprocal : values[at] / scale;
  codes = {};
  for (const float midpoint : midpoints) {
    for (size_t at = 0; at < N; ++at) codes[at] += midpoint < scaled[at] ? 1 : 0;
  }
  return largest;
}

template <class T>
std::span<const T> block_of(std::span<const T> values, int64_t block, int64_t size) {
  return values.subspan(block * size, std::min(size, std::ssize(values) - block * size));
}

}  // namespace

Nf4Quantizer::Nf4Quantizer(const Nf4Layout& layout, int threads)
    : layout_(layout), threads_(threads), packed_(layout.bytes()) {}

void Nf4Quantizer::append(std::span<const float> values) {
  const int64_t first = std::ssize(scales_), blocks = ceil_div(std::ssize(values), kNf4Block);
  scales_.resize(first + blocks);
  const std::array midpoints = midpoints_of(header_.values);
  for_each_share(split_rows(threads_, blocks, kNf4Block), [&](Share share) {
    std::array<int32_t, kNf4Block> codes;
    for (int64_t block = share.begin; block < share.end; ++block) {
      const std::span<const float> own = block_of(values, block, kNf4Block);
      scales_[first + block] = quantize_block(own, midpoints, codes);
      std::byte* pairs = &packed_[Nf4Layout::codes() + (first + block) * kNf4Block / 2];
      for (size_t at = 0; at < own.size(); at += 2)
        pairs[at / 2] = static_cast<std::byte>(codes[at] << 4 | codes[at + 1]);
    }
  });
}

void Nf4Quantizer::nest_scales() {
  header_.offset =
      static_cast<float>(std::accumulate(scales_.begin(), scales_.end(), 0.0) / static_cast<double>(scales_.size()));
  for (float& scale : scales_) scale -= header_.offset;
  const std::array midpoints = midpoints_of(header_.nested_values);
  auto* group_scales = reinterpret_cast<float*>(&packed_[layout_.group_scales()]);
  for_each_share(split_rows(threads_, layout_.groups(), kNf4Group), [&](Share share) {
    std::array<int32_t, kNf4Group> codes;
    for (int64_t group = share.begin; group < share.end; ++group) {
      const std::span<const float> own = block_of<float>(scales_, group, kNf4Group);
      group_scales[group] = quantize_block(own, midpoints, codes);
      std::transform(codes.begin(), codes.begin() + own.size(), &packed_[layout_.scales() + group * kNf4Group],
                     [](int32_t code) { return static_cast<std::byte>(code); });
    }
  });
}

std::vector<std::byte> Nf4Quantizer::finish() {
  if (layout_.is_nested) {
    nest_scales();
  } else {
    std::memcpy(&packed_[layout_.scales()], scales_.data(), scales_.size() * sizeof(float));
  }
  std::memcpy(packed_.data(), &header_, sizeof header_);
  return std::move(packed_);
}

void expand_nf4(const Nf4Layout& layout, const std::byte* packed, int64_t first, std::span<float> values) {
  const Nf4Header header = *reinterpret_cast<const Nf4Header*>(packed);
  const auto* codes = reinterpret_cast<const uint8_t*>(packed + Nf4Layout::codes());
  const auto* scales = reinterpret_cast<const uint8_t*>(packed + layout.scales());
  const auto* group_scales = reinterpret_cast<const float*>(packed + layout.group_scales());
  const int64_t end = first + std::ssize(values);
  for (int64_t at = first; at < end;) {
    const int64_t block = at / kNf4Block, stop = std::min(end, (block + 1) * kNf4Block);
    const float scale = layout.is_nested
                            ? header.nested_values[scales[block]] * group_scales[block / kNf4Group] + header.offset
                            : reinterpret_cast<const float*>(scales)[block];
    std::array<float, 16> scaled;
    for (size_t code = 0; code < scaled.size(); ++code) scaled[code] = header.values[code] * scale;
    if (at % 2 == 1) {
      values[at - first] = scaled[codes[at / 2] & 15];
      ++at;
    }
    for (const uint8_t* pair = codes + at / 2; at + 1 < stop; at += 2, ++pair) {
      values[at - first] = scaled[*pair >> 4];
      values[at - first + 1] = scaled[*pair & 15];
    }
    if (at < stop) values[at - first] = scaled[codes[at / 2] >> 4];
    at = stop;
  }
}

template <>
void run(Context& context, const op::Dequantize<float>& args) {
  const Nf4Layout& layout = args.layout;
  for (int64_t matrix = 0; matrix < args.matrices; ++matrix) {
    const std::span out(args.out + matrix * layout.elements, layout.elements);
    for_each_share(split_elements(context.machine.threads, layout.elements), [&](Share share) {
      expand_nf4(layout, args.packed + matrix * layout.bytes(), share.begin, out.subspan(share.begin, share.size()));
    });
  }
}

}  // namespace snug::cpu
