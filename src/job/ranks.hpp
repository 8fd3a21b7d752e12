// What the ranks settle between them before the first step. Every rank makes these calls, in the same order.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "config/config.hpp"
#include "runtime/device.hpp"

namespace snug {

// Refuses the job unless every rank has the same value under each name.
using Facts = std::vector<std::pair<std::string, std::string>>;
void require_same(const World& world, const Facts& facts);

// Paths may differ from node to node: what they lead to is compared when it is read.
void require_same_settings(const World& world, const Config& config);

// One kind of device for all, and a card of its own for each.
void require_own_devices(const World& world, const DeviceInfo& device);

// A rank's share of its node's cores. All ranks take the smallest share, so that they compute the same bits.
int share_threads(const World& world);

}  // namespace snug
