#include "job/machine_rates.hpp"

#include <random>

#include "base/build_fingerprint.hpp"
#include "base/cache_folder.hpp"
#include "base/fingerprint.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "plan/cards.hpp"

namespace snug {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Rates, flops, fp8_flops, attention_flops, memory_bytes, bus_bytes, network_bytes,
                                   op_seconds, has_own_cores, enough_tokens)

namespace {

// The CPU's details name its threads and its instruction set. Another build may have faster kernels.
fs::path file_for(const DeviceInfo& device) {
  const std::string key =
      fmt::format("{}\n{}\n{}", device.name, device.is_cuda ? "" : device.details, fingerprint_of_build());
  return cache_folder() / "rates" / (format_fingerprint(fingerprint(key)) + ".json");
}

std::string text_of(const PerTier<Rates>& rates) {
  const Json tiers = {{"device", rates.device}, {"host", rates.host}};
  return Json{{"checksum", format_fingerprint(fingerprint(tiers.dump()))}, {"rates", tiers}}.dump();
}

// Nothing if the text is empty or damaged.
std::optional<PerTier<Rates>> rates_in(const std::string& text) {
  try {
    const Json tiers = parse_json_object(text, "the rates").at("rates");
    const PerTier<Rates> rates{tiers.at("device").get<Rates>(), tiers.at("host").get<Rates>()};
    return text_of(rates) == text ? std::optional(rates) : std::nullopt;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

std::string measured_text(const DeviceInfo& device) {
  try {
    return InputFile(file_for(device)).read_up_to(0, 64 * kKiB);
  } catch (const std::exception&) {
    return "";
  }
}

}  // namespace

std::optional<MachineRates> find_rates(const Job& job, const DeviceInfo& device) {
  const std::string name = job.world.all_gather(device.name)[0];
  const Card* card = device.is_cuda ? find_card(name) : nullptr;
  std::optional<PerTier<Rates>> rates =
      card != nullptr ? card->rates : rates_in(job.world.all_gather(measured_text(device))[0]);
  if (!rates) return std::nullopt;
  if (device.is_cuda) {
    const int64_t ranks_per_node = -job.world.least(-job.ranks_per_node);
    rates->host.memory_bytes /= static_cast<double>(ranks_per_node);
    // What leaves a node crosses the bus.
    if (job.rank.count > ranks_per_node)
      rates->device.network_bytes = std::min(rates->device.network_bytes, rates->device.bus_bytes);
  }
  return MachineRates{*rates, card == nullptr};
}

void save_measured_rates(const DeviceInfo& device, const PerTier<Rates>& rates) {
  const fs::path file = file_for(device), draft = fmt::format("{}.{}.draft", file.string(), std::random_device()());
  try {
    make_folder(file.parent_path());
    write_file(draft, text_of(rates));
    fs::rename(draft, file);
  } catch (const std::exception& error) {
    log::warn("plans will not use these rates, as they were not saved: {} Set SNUG_CACHE to move the cache.",
              error.what());
  }
}

}  // namespace snug
