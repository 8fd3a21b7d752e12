#include "gpusim/core/settings.hpp"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <sstream>

#include "gpusim/core/fault.hpp"

namespace gpusim {
namespace {

constexpr uint64_t kMaxCards = 255;  // a PCI bus each

constexpr std::array<Card, 6> kCards{{
    {"a100", 80, 108, 2048, 164 << 10, 163 << 10, 40 << 20, 40ULL << 30},
    {"rtx3060", 86, 28, 1536, 100 << 10, 99 << 10, 3 << 20, 12ULL << 30},
    {"rtx4090", 89, 128, 1536, 100 << 10, 99 << 10, 72 << 20, 24ULL << 30},
    {"rtx5090", 120, 170, 1536, 100 << 10, 99 << 10, 96 << 20, 32ULL << 30},
    {"h100", 90, 132, 2048, 228 << 10, 227 << 10, 50 << 20, 80ULL << 30},
    {"t4", 75, 40, 1024, 64 << 10, 64 << 10, 4 << 20, 16ULL << 30},
}};

std::string variable(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

uint64_t parse_size(const char* option, const std::string& text) {
  constexpr std::array<std::pair<std::string_view, double>, 8> kUnits{
      {{"", 1}, {"B", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"KB", 1e3}, {"MB", 1e6}, {"GB", 1e9}}};
  char* unit = nullptr;
  const double number = std::strtod(text.c_str(), &unit);
  for (const auto& [name, bytes] : kUnits) {
    if (number > 0 && name == unit) return static_cast<uint64_t>(number * bytes);
  }
  stop(fmt::format("{} {} is no size; write it like 8GiB or 512MiB", option, text));
}

uint64_t size_in(const char* name, const char* option, uint64_t otherwise) {
  const std::string text = variable(name);
  return text.empty() ? otherwise : parse_size(option, text);
}

int parse_nccl(const std::string& text) {
  int major = 0;
  int minor = 0;
  int patch = 0;
  if (std::sscanf(text.c_str(), "%d.%d.%d", &major, &minor, &patch) != 3) {
    stop(fmt::format("--nccl {} is no version; write it like 2.26.2", text));
  }
  return major * 10000 + minor * 100 + patch;
}

int parse_driver(const std::string& text) {
  if (text.empty()) return CUDART_VERSION;
  if (text == "none") return 0;
  int major = 0;
  int minor = 0;
  if (std::sscanf(text.c_str(), "%d.%d", &major, &minor) != 2) {
    stop(fmt::format("--driver {} is no CUDA version; write it like 12.2, or none", text));
  }
  return major * 1000 + minor * 10;
}

uint64_t parse_number(const char* option, const std::string& text) {
  char* end = nullptr;
  const uint64_t number = std::strtoull(text.c_str(), &end, 10);
  if (*end != '\0') stop(fmt::format("{} {} is no whole number", option, text));
  return number;
}

// As in CUDA, the list ends at the first entry that names no card.
std::vector<int> visible_cards() {
  const std::string text = variable("GPUSIM_CARDS", "8");
  const uint64_t count = parse_number("--cards", text);
  if (count > kMaxCards) stop(fmt::format("--cards {} is out of range; the most is {}", text, kMaxCards));
  std::vector<int> hidden(count);
  std::iota(hidden.begin(), hidden.end(), 0);
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return hidden;
  std::vector<int> visible;
  std::istringstream entries(list);
  for (int card = 0; entries >> card && std::erase(hidden, card) != 0; entries.ignore()) visible.push_back(card);
  return visible;
}

std::optional<uint64_t> launcher_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (const std::string rank = variable(name); !rank.empty()) return parse_number(name, rank);
  }
  return std::nullopt;
}

// Cuts off the mark and what follows it, and returns the latter.
std::string cut_at(char mark, std::string& text, const char* otherwise) {
  const size_t at = text.find(mark);
  if (at == std::string::npos) return otherwise;
  std::string tail = text.substr(at + 1);
  text.erase(at);
  return tail;
}

std::vector<Failure> parse_failures(const std::string& list) {
  constexpr std::array<std::string_view, 6> kHows{"error", "sticky", "async", "hang", "kill", "slow"};
  std::vector<Failure> failures;
  std::istringstream entries(list);
  for (std::string entry; std::getline(entries, entry, ',');) {
    std::string name = entry;
    const std::string rank = cut_at('@', name, "");
    const auto how = std::find(kHows.begin(), kHows.end(), cut_at('=', name, "error"));
    const uint64_t use = parse_number("--fail: the use", cut_at(':', name, "1"));
    if (name.empty() || use == 0 || how == kHows.end()) {
      stop(fmt::format("--fail {} is not NAME[:N][=error|sticky|async|hang|kill|slow][@RANK], with N from 1", entry));
    }
    if (!rank.empty() && parse_number("--fail: the rank", rank) != launcher_rank().value_or(0)) continue;
    failures.push_back({name, use, static_cast<Failure::How>(how - kHows.begin())});
  }
  return failures;
}

Settings read_settings() {
  const std::string gpu = variable("GPUSIM_GPU", "a100");
  const auto card = std::find_if(kCards.begin(), kCards.end(), [&](const Card& known) { return known.name == gpu; });
  if (card == kCards.end() && gpu != "none") {
    stop(fmt::format("--gpu {} is unknown; choose a100, rtx3060, rtx4090, rtx5090, h100, t4 or none", gpu));
  }
  Settings result{
      .card = card == kCards.end() ? kCards[0] : *card,
      .visible_cards = card == kCards.end() ? std::vector<int>{} : visible_cards(),
      .driver_version = parse_driver(variable("GPUSIM_DRIVER")),
      .seed = parse_number("--seed", variable("GPUSIM_SEED", "1")),
      .dry = !variable("GPUSIM_DRY").empty(),
      .epilogues = variable("GPUSIM_NO_EPILOGUES").empty(),
      .refuses_epilogues = !variable("GPUSIM_REFUSE_EPILOGUES").empty(),
      .calls_epilogues_invalid = !variable("GPUSIM_INVALID_EPILOGUES").empty(),
      .check_unwritten = variable("GPUSIM_ALLOW_UNWRITTEN").empty(),
      .graph_bytes = size_in("GPUSIM_GRAPH_MEMORY", "--graph-memory", 0),
      .library_bytes = size_in("GPUSIM_LIBRARY_MEMORY", "--library-memory", 0),
      .withheld_bytes = size_in("GPUSIM_WITHHELD_MEMORY", "--withheld-memory", 0),
      .most_pinned_bytes = size_in("GPUSIM_PINNED_MEMORY", "--pinned-memory", UINT64_MAX),
      .most_pinned_at_once = size_in("GPUSIM_PINNED_AT_ONCE", "--pinned-at-once", UINT64_MAX),
      .split_depth = parse_number("--drop-tail", variable("GPUSIM_DROP_TAIL", "0")),
      .nccl_version = parse_nccl(variable("GPUSIM_NCCL", "2.28.9")),
      .counts_file = variable("GPUSIM_COUNTS"),
      .spoiled = variable("GPUSIM_SPOIL"),
      .hanging = variable("GPUSIM_HANG"),
      .crashing = variable("GPUSIM_CRASH"),
  };
  result.card.memory = size_in("GPUSIM_MEMORY", "--memory", result.card.memory);
  if (const std::string count = variable("GPUSIM_MULTIPROCESSORS"); !count.empty()) {
    const uint64_t number = parse_number("--multiprocessors", count);
    if (number == 0 || number > static_cast<uint64_t>(result.card.multiprocessors)) {
      stop(fmt::format("--multiprocessors {} is out of range; choose 1 to {}", count, result.card.multiprocessors));
    }
    result.card.multiprocessors = static_cast<int>(number);
  }
  return result;
}

}  // namespace

const Settings& settings() {
  // Never destroyed: queued work still runs while the process exits.
  static const Settings& instance = *new Settings(read_settings());
  return instance;
}

const CallSettings& call_settings() {
  static const CallSettings& instance =
      *new CallSettings{variable("GPUSIM_CALLS"), launcher_rank(), parse_failures(variable("GPUSIM_FAIL"))};
  return instance;
}

}  // namespace gpusim
