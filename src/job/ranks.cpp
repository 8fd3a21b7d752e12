#include "job/ranks.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/log.hpp"
#include "runtime/host.hpp"

namespace snug {

void require_same(const World& world, const Facts& facts) {
  for (const auto& [name, value] : facts) {
    const std::vector<std::string> values = world.all_gather(value);
    const auto other = std::find_if(values.begin(), values.end(), [&](const auto& one) { return one != values[0]; });
    if (other == values.end()) continue;
    const auto shown = [](const std::string& text) { return text.empty() ? "not given" : text; };
    bad_input("the ranks disagree on {}: it is {} for {}, and {} for {}. Give every rank the same config and files.",
              name, shown(values[0]), world.name_of(0), shown(*other),
              world.name_of(static_cast<int>(other - values.begin())));
  }
}

void require_same_settings(const World& world, const Config& config) {
  // Nodes may keep the same files in different places.
  const std::set<std::string> paths = {"model.from",         "data.train", "data.val",   "data.tokenizer",
                                       "data.chat_template", "output.dir", "memory.disk"};
  Facts facts = {{"the version of snug's options", std::to_string(config.options().size())},
                 {"whether there is a model.from", config.model.from ? "yes" : "no"},
                 {"whether there is a memory.disk", config.memory.disk ? "yes" : "no"}};
  for (const Option& option : config.options()) {
    if (!paths.contains(option.key)) facts.emplace_back(option.key, option.value);
  }
  require_same(world, facts);
}

void require_own_devices(const World& world, const DeviceInfo& device) {
  require_same(world, {{"the kind of device", device.is_cuda ? "a GPU" : "the CPU"}});
  if (!device.is_cuda) return;
  require_same(world, {{"the architecture of the card", device.details.substr(0, device.details.find(','))}});
  std::map<std::pair<std::string, std::string>, int> owners;
  const std::vector<std::string> cards = world.all_gather(device.identity);
  for (int rank = 0; rank < world.size(); ++rank) {
    const auto [owner, is_new] = owners.emplace(std::pair{world.node_of(rank), cards[rank]}, rank);
    if (is_new) continue;
    bad_input(
        "{} and {} have the same GPU, which NCCL does not allow. Start at most one rank for each GPU of a node, and "
        "let each see either all of them or only its own.",
        world.name_of(owner->second), world.name_of(rank));
  }
}

int share_threads(const World& world) {
  if (world.size() == 1) return host_threads();
  if (is_bound_to_one_core()) {
    log::warn(
        "the launcher has bound a rank to one core, which starves its optimizer and its copies. Use `mpirun "
        "--bind-to none`, or `srun --cpus-per-task=N`.");
  }
  const std::string own = allowed_cpus();
  const std::vector<std::string> all = world.all_gather(own);
  Sharing sharing{.of_cores = 0, .of_quota = world.local_size()};
  for (int rank = 0; rank < world.size(); ++rank) {
    if (world.node_of(rank) != world.node_of(world.rank())) continue;
    for (size_t cpu = 0; cpu < std::min(own.size(), all[rank].size()); ++cpu) {
      if (own[cpu] != '1' || all[rank][cpu] != '1') continue;
      ++sharing.of_cores;
      break;
    }
  }
  return static_cast<int>(world.least(host_threads({}, sharing)));
}

}  // namespace snug
