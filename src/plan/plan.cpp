#include "plan/plan.hpp"

#include "base/error.hpp"
#include "base/units.hpp"

namespace snug {

std::string_view name_of(Stream stream) {
  constexpr std::array<std::string_view, kStreams> kNames = {
      "compute", "upload", "download", "network", "host update", "host staging", "disk update", "disk", "caller"};
  return kNames[static_cast<size_t>(stream)];
}

std::string_view name_of(Kind kind) {
  constexpr std::array<std::string_view, kKinds> kNames = {"weights", "gradients", "optimizer", "activations",
                                                           "scratch"};
  return kNames[static_cast<size_t>(kind)];
}

int64_t Buffer::slot_stride() const {
  return round_up(slot_bytes(), space == Space::disk ? kDiskAlignment : kBufferAlignment);
}

// An optimizer reads several adjacent buffers in lockstep. Where they are a multiple of 256 MiB apart, they evict each
// other from the L1 cache of an AMD CPU, which makes the update several times slower. One page more prevents that.
int64_t Buffer::footprint() const {
  const int64_t aligned = round_up(bytes() + gap, alignment());
  return persistent && aligned > 0 && aligned % (64 * kMiB) == 0 ? aligned + 4 * kKiB : aligned;
}

int64_t BatchLayout::micro_batches() const { return ceil_div(sequences, micro_batch); }

int64_t BatchLayout::array_bytes() const {
  return round_up(micro_batch * length * size_of(DType::i32), kBufferAlignment);
}

int64_t BatchLayout::offset_of(std::string_view input, int64_t micro_batch_index) const {
  const auto found = std::find_if(inputs.begin(), inputs.end(), [&](const Storage& one) { return one.name == input; });
  ensure(found != inputs.end(), "all graphs of a plan take the inputs of its first");
  return start + kBufferAlignment + micro_batch_index * stride() + (found - inputs.begin()) * array_bytes();
}

std::span<const OuterLoop> Plan::loops_of(Mode mode) const {
  const auto has_mode = [&](const OuterLoop& loop) { return loop.mode == mode; };
  const auto first = std::find_if(loops.begin(), loops.end(), has_mode);
  return {first, std::find_if_not(first, loops.end(), has_mode)};
}

}  // namespace snug
