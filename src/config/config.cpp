#include "config/config.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/spelling.hpp"
#include "config/assignments.hpp"

namespace snug {
namespace {

bool contains(const std::vector<std::string>& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// The declared keys, split into sections and names.
struct Keys {
  std::vector<std::string> whole, sections, names;

  Keys() {
    const Config defaults;
    for (const Option& option : defaults.options()) {
      const size_t dot = option.key.find('.');
      whole.push_back(option.key);
      names.push_back(option.key.substr(dot + 1));
      if (!contains(sections, option.key.substr(0, dot))) sections.push_back(option.key.substr(0, dot));
    }
  }

  std::vector<std::string> names_in(const std::string& section) const {
    std::vector<std::string> found;
    for (size_t at = 0; at < whole.size(); ++at) {
      if (whole[at] == section + "." + names[at]) found.push_back(names[at]);
    }
    return found;
  }

  std::vector<std::string> keys_named(const std::string& name) const {
    std::vector<std::string> found;
    for (size_t at = 0; at < whole.size(); ++at) {
      if (names[at] == name) found.push_back(whole[at]);
    }
    return found;
  }

  // Suggests, in this order: the exact name in another section, a similar name in this section, a similar name
  // elsewhere.
  std::string suggestion(const std::string& section, const std::string& name) const {
    std::vector<std::string> keys = keys_named(name);
    if (const auto near = nearest_word(name, names_in(section)); near && keys.empty()) keys = {section + "." + *near};
    if (const auto near = nearest_word(name, names); near && keys.empty()) keys = keys_named(*near);
    return keys.empty() ? "" : fmt::format(" Did you mean {}?", kind::join_with_or(keys));
  }
};

void refuse_if_unknown(const Assignment& assignment, const Keys& keys) {
  if (contains(keys.whole, assignment.key)) return;
  const size_t dot = assignment.key.find('.');
  if (dot == std::string::npos) {
    bad_input("{}: unknown key: every key belongs to a section.{}", assignment.origin,
              keys.suggestion("", assignment.key));
  }
  const std::string section = assignment.key.substr(0, dot);
  const std::string name = assignment.key.substr(dot + 1);
  if (!contains(keys.sections, section)) {
    const auto near = nearest_word(section, keys.sections);
    bad_input("{}: unknown section.{}\n  The sections are: {}.", assignment.origin,
              near ? fmt::format(" Did you mean {}?", name.empty() ? "[" + *near + "]" : *near + "." + name) : "",
              fmt::join(keys.sections, ", "));
  }
  if (!name.empty()) {
    bad_input("{}: unknown key.{}\n  [{}] has: {}.", assignment.origin, keys.suggestion(section, name), section,
              fmt::join(keys.names_in(section), ", "));
  }
}

void check_model(const Config& config) {
  const ModelConfig& model = config.model;
  if (model.from) return;
  if (model.init == ModelInit::pretrained) {
    bad_input("{}: there are no weights to read. Give model.from, or set init = \"random\".",
              config.blame("model.init"));
  }
  for (const char* key : {"model.layers", "model.width", "model.heads"}) {
    if (config.settings->is_given(key)) continue;
    bad_input("{} is missing. Give model.from, or all of model.layers, model.width and model.heads.",
              config.blame(key));
  }
  if (*model.width % *model.heads != 0) {
    int64_t divisor = *model.heads;
    while (*model.width % divisor != 0) --divisor;
    bad_input("{}: the heads must divide the width ({}). {} would.", config.blame("model.heads"),
              config.blame("model.width"), divisor);
  }
  if (model.context && config.data.seq_len > *model.context) {
    bad_input("{}: a sequence cannot be longer than the model's context ({}). Lower the one or raise the other.",
              config.blame("data.seq_len"), config.blame("model.context"));
  }
}

// The user probably means the key that was given later, so the message suggests unsetting the earlier one.
[[noreturn]] void refuse_both(const Config& config, const char* key, const char* other, const char* what) {
  bad_input("{}: {} is already given ({}). Remove one of the two, as with --unset {}.", config.blame(key), what,
            config.blame(other), config.settings->is_given_before(key, other) ? key : other);
}

void check_state(const Config& config) {
  const OptimizerConfig& optimizer = config.optimizer;
  if (optimizer.state == OptimizerState::full) return;
  const std::string state = config.blame("optimizer.state");
  if (optimizer.name != OptimizerName::adamw)
    bad_input("{}: only AdamW has a compact state ({}). Remove one of the two.", state, config.blame("optimizer.name"));
  if (optimizer.sam_rho > 0) {
    bad_input("{}: SAM's ascent needs fp32 weights ({}). Remove one of the two.", state,
              config.blame("optimizer.sam_rho"));
  }
}

}  // namespace

Config load_config(const fs::path& path, const std::vector<Assignment>& overrides) {
  std::vector<Assignment> assignments = read_assignments(path);
  assignments.insert(assignments.end(), overrides.begin(), overrides.end());
  return config_of(std::move(assignments), path);
}

Config config_of(std::vector<Assignment> assignments, const fs::path& name) {
  const Keys keys;
  for (const Assignment& assignment : assignments) refuse_if_unknown(assignment, keys);

  Config config{std::make_shared<Settings>(name, std::move(assignments))};
  check_model(config);
  check_state(config);
  if (config.memory.disk_budget && !config.memory.disk) {
    bad_input("{}: there is no memory.disk. Name a folder, or remove this, as with --unset memory.disk_budget.",
              config.blame("memory.disk_budget"));
  }
  for (const char* key : {"optimizer.betas", "optimizer.eps"}) {
    if (config.optimizer.name != OptimizerName::adafactor || !config.settings->is_given(key)) continue;
    bad_input("{}: Adafactor has no such setting ({}). Remove it, as with --unset {}.", config.blame(key),
              config.blame("optimizer.name"), key);
  }
  if (config.optimizer.sam_fraction < 1 && config.optimizer.sam_rho == 0) {
    bad_input("{}: no ascent is taken ({}). Give its length, or remove this, as with --unset optimizer.sam_fraction.",
              config.blame("optimizer.sam_fraction"), config.blame("optimizer.sam_rho"));
  }
  if (config.optimizer.warmup_fraction && config.settings->is_given("optimizer.warmup_steps")) {
    refuse_both(config, "optimizer.warmup_fraction", "optimizer.warmup_steps", "the length of the warm-up");
  }
  if (config.optimizer.schedule != ScheduleName::wsd &&
      config.optimizer.decay_fraction != Config().optimizer.decay_fraction) {
    bad_input(
        "{}: only the \"wsd\" schedule has it ({}). Choose that, or remove this, as with --unset "
        "optimizer.decay_fraction.",
        config.blame("optimizer.decay_fraction"), config.blame("optimizer.schedule"));
  }
  if (config.data.val_fraction && !config.data.val.empty()) {
    refuse_both(config, "data.val_fraction", "data.val", "the held-out data");
  }
  if (const DataConfig& data = config.data;
      !data.mix.empty() && !data.train.empty() && data.mix.size() != data.train.size()) {
    bad_input("{}: give one share for each of the {} entries of data.train ({}).", config.blame("data.mix"),
              data.train.size(), config.blame("data.train"));
  }
  if (config.train.steps && config.train.epochs) {
    refuse_both(config, "train.epochs", "train.steps", "the length of the run");
  }
  return config;
}

}  // namespace snug
