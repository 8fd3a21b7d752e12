#include "plan/plan.hpp"

#include "base/units.hpp"

namespace snug {

std::string_view name_of(Lane lane) {
  constexpr std::array<std::string_view, kLanes> kNames = {"compute",     "upload",       "download", "network",
                                                           "host update", "host staging", "caller"};
  return kNames[static_cast<size_t>(lane)];
}

std::string_view name_of(Kind kind) {
  constexpr std::array<std::string_view, kKinds> kNames = {"weights", "gradients", "optimizer", "activations",
                                                           "scratch"};
  return kNames[static_cast<size_t>(kind)];
}

int64_t Buffer::slot_stride() const { return round_up(slot_bytes(), kBufferAlignment); }

// An optimizer walks its neighbouring buffers side by side. Where they are a multiple of 256 MiB apart, they evict each
// other from the L1 cache of an AMD CPU, which makes the update several times slower. One page more prevents that.
int64_t Buffer::footprint() const {
  const int64_t aligned = round_up(bytes() + gap, kBufferAlignment);
  return persistent && aligned > 0 && aligned % (64 * kMiB) == 0 ? aligned + 4 * kKiB : aligned;
}

int64_t BatchLayout::micro_batches() const { return ceil_div(sequences, micro_batch); }

int64_t BatchLayout::array_bytes() const {
  return round_up(micro_batch * length * size_of(DType::i32), kBufferAlignment);
}

std::span<const Round> Plan::rounds_of(Pass pass) const {
  const auto is_training = [](const Round& round) { return round.pass == Pass::training; };
  const auto border = std::partition_point(rounds.begin(), rounds.end(), is_training);
  return pass == Pass::training ? std::span(rounds.begin(), border) : std::span(border, rounds.end());
}

}  // namespace snug
