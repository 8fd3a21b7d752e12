#pragma once

#include <algorithm>
#include <array>

#include "base/dtype.hpp"

namespace snug {

// The kinds of memory, the fastest first. `files` are the model's own, and are only read.
enum class Tier : uint8_t { device, host, disk, files };

constexpr bool is_on_disk(Tier tier) { return tier >= Tier::disk; }

// For each of the two tiers that compute.
template <class T>
struct PerTier {
  T device, host;

  const T& operator[](Tier tier) const { return *std::array{&device, &host}.at(static_cast<size_t>(tier)); }
};

// Where a tensor is kept, and in what form.
struct Home {
  Tier tier = Tier::device;
  bool is_sharded = false;  // each rank keeps an equal share
  DType dtype = DType::f32;

  bool operator==(const Home&) const = default;
  // Whether the device's ops can use it with no copy or all-gather.
  bool is_whole_on_device() const { return tier == Tier::device && !is_sharded; }
};

// The homes of a group of parameters.
struct Placement {
  Home weights;   // the weights that the forward and backward passes read
  Home gradient;  // once it is summed
  Home state;     // the master weights and the optimizer's state. The update runs there, or for a disk on the host
  // Whether the weights and the gradient leave the device between the stages that use them, not only between steps.
  bool is_streamed;

  Tier update_tier() const { return std::min(state.tier, Tier::host); }
};

}  // namespace snug
