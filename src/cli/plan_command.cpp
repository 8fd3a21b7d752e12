#include <fmt/format.h>

#include "base/files.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "cli/plan_report.hpp"
#include "config/assignments.hpp"
#include "job/lora.hpp"
#include "job/preferences.hpp"
#include "job/setup.hpp"

namespace snug {
namespace {

void check_page_name(const fs::path& page, const fs::path& config) {
  std::error_code absent;
  if (!page.has_filename() || fs::is_directory(page, absent)) {
    bad_input("--html \"{}\" names no file. Give a name such as plan.html.", page.string());
  }
  if (fs::equivalent(page, config, absent)) {
    bad_input("--html {} would overwrite the config. Choose another name.", page.string());
  }
}

// The card's budget replaces the file's, and a --set replaces both.
Config config_for_card(ConfigArguments config, const Card& card) {
  const auto implied = [&](const std::string& setting) {
    Assignment assignment = parse_override(setting);
    assignment.origin = fmt::format("--gpu {} ({})", card.name, setting);
    return assignment;
  };
  const Assignment budget = implied(fmt::format("memory.budget={}GiB", card.budget / kGiB));
  config.overrides.insert(config.overrides.begin(), {implied("train.device=cuda"), budget});
  if (!config.load().memory.budget) config.overrides.push_back(budget);
  Config loaded = config.load();
  if (loaded.train.device == DeviceChoice::cpu)
    bad_input("{}: --gpu {} plans for a card. Leave one of the two out.", loaded.blame("train.device"), card.name);
  return loaded;
}

}  // namespace

void plan_command(const World& world, const ConfigArguments& config, const PlanArguments& arguments) {
  if (!world.is_first()) return;
  if (arguments.html) check_page_name(*arguments.html, config.file);
  const World alone;
  const Card* card = arguments.gpu ? find_card(*arguments.gpu) : nullptr;
  Job job(card != nullptr ? config_for_card(config, *card) : config.load(), alone, Job::Use::sizes_only);
  allow_for_token_rows(job);
  constexpr int kUsualRanksPerNode = 8;
  job.rank.count = arguments.ranks.value_or(world.size());
  job.rank.has_collectives |= job.rank.count > 1;
  job.ranks_per_node = std::min(
      job.rank.count, arguments.ranks_per_node.value_or(arguments.ranks ? kUsualRanksPerNode : world.local_size()));
  if (!job.config.train.threads) job.threads = std::max(1, job.threads / job.ranks_per_node);
  size_for_pairs(job);
  const PlanReport report(job, card != nullptr ? device_to_plan_for(job, *card) : device_to_plan_for(job));
  if (arguments.html) {
    make_folder(fs::absolute(*arguments.html).parent_path());
    write_file(*arguments.html, as_html(report, fs::path(config.file).filename().string()));
    log::info("wrote {}", *arguments.html);
  }
  for (const std::string& warning : report.warnings) log::warn("{}", warning);
  if (arguments.json) {
    // A warning may name a path that is not UTF-8.
    fmt::print("{}\n", as_json(report).dump(-1, ' ', false, Json::error_handler_t::replace));
  } else {
    fmt::print("{}", as_text(report));
  }
}

}  // namespace snug
