#include "plan/cards.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace snug {
namespace {

// Attention's backward pass computes the scores again, and its softmax does not run on the tensor cores.
constexpr double kAttentionShare = 0.55;

// In TFLOP/s and GB/s.
struct Figures {
  double bf16, fp8, memory, bus, network, host_memory;
};

PerTier<Rates> rates_of(const Figures& figures) {
  PerTier<Rates> rates{kCudaRates, kCpuRates};
  rates.device.flops = figures.bf16 * 1e12;
  rates.device.fp8_flops = figures.fp8 * 1e12;
  rates.device.attention_flops = kAttentionShare * rates.device.flops;
  rates.device.memory_bytes = figures.memory * 1e9;
  rates.device.bus_bytes = figures.bus * 1e9;
  rates.device.network_bytes = figures.network * 1e9;
  rates.host.memory_bytes = figures.host_memory * 1e9;
  return rates;
}

}  // namespace

std::span<const Card> known_cards() {
  // Whole device names: a laptop chip or a MIG slice of the same family has other rates.
  static const std::vector<Card> cards = {
      {"rtx3060", {"NVIDIA GeForce RTX 3060"}, 86, 11 * kGiB, rates_of({25, 0, 320, 24, 10, 40})},
      {"rtx3090", {"NVIDIA GeForce RTX 3090"}, 86, 23 * kGiB, rates_of({68, 0, 840, 24, 10, 40})},
      {"rtx4060ti", {"NVIDIA GeForce RTX 4060 Ti"}, 89, 7 * kGiB, rates_of({43, 84, 260, 12.5, 6, 50})},
      {"rtx4070", {"NVIDIA GeForce RTX 4070"}, 89, 11 * kGiB, rates_of({56, 110, 450, 24, 10, 50})},
      {"rtx4080", {"NVIDIA GeForce RTX 4080"}, 89, 15 * kGiB, rates_of({94, 180, 640, 24, 10, 50})},
      {"rtx4090", {"NVIDIA GeForce RTX 4090"}, 89, 23 * kGiB, rates_of({158, 305, 900, 24, 10, 50})},
      {"rtx5080", {"NVIDIA GeForce RTX 5080"}, 120, 15 * kGiB, rates_of({108, 210, 850, 48, 20, 60})},
      {"rtx5090", {"NVIDIA GeForce RTX 5090"}, 120, 30 * kGiB, rates_of({205, 400, 1550, 48, 20, 60})},
      {"l4", {"NVIDIA L4"}, 89, 21 * kGiB, rates_of({60, 115, 250, 24, 15, 50})},
      {"l40s", {"NVIDIA L40S"}, 89, 43 * kGiB, rates_of({230, 420, 720, 24, 15, 100})},
      {"a100", {"NVIDIA A100-SXM4-80GB"}, 80, 78 * kGiB, rates_of({265, 0, 1750, 24, 230, 100})},
      {"a100-40gb", {"NVIDIA A100-SXM4-40GB"}, 80, 38 * kGiB, rates_of({265, 0, 1350, 24, 230, 100})},
      {"a100-pcie", {"NVIDIA A100 80GB PCIe"}, 80, 78 * kGiB, rates_of({235, 0, 1650, 24, 15, 100})},
      {"h100", {"NVIDIA H100 80GB HBM3"}, 90, 78 * kGiB, rates_of({700, 1300, 2900, 50, 360, 150})},
      {"h100-pcie", {"NVIDIA H100 PCIe"}, 90, 78 * kGiB, rates_of({460, 850, 1850, 50, 30, 150})},
      {"h200", {"NVIDIA H200"}, 90, 138 * kGiB, rates_of({700, 1300, 4150, 50, 360, 150})},
      {"b200", {"NVIDIA B200"}, 100, 176 * kGiB, rates_of({1400, 2700, 6600, 50, 700, 150})},
  };
  return cards;
}

const Card* find_card(std::string_view name) {
  for (const Card& card : known_cards()) {
    if (card.name == name || std::count(card.device_names.begin(), card.device_names.end(), name) > 0) return &card;
  }
  return nullptr;
}

}  // namespace snug
