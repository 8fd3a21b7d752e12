#include "train/run_record.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/log.hpp"

namespace snug {

NLOHMANN_JSON_SERIALIZE_ENUM(Recompute, {{Recompute::none, "none"},
                                         {Recompute::cheap, "cheap"},
                                         {Recompute::all_but_attention, "all_but_attention"},
                                         {Recompute::all, "all"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Offload, {{Offload::none, "none"},
                                       {Offload::optimizer, "optimizer"},
                                       {Offload::all, "all"},
                                       {Offload::disk, "disk"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Shard, {{Shard::none, "none"}, {Shard::optimizer, "optimizer"}, {Shard::all, "all"}})

// Calls `use` on each field, with the name under which checkpoints store it.
template <class PolicyType, class Use>
void for_each_stored_field(PolicyType& policy, const Use& use) {
  use("micro_batch", policy.micro_batch);
  use("recompute", policy.recompute);
  use("offload", policy.offload);
  use("wave", policy.wave);
  use("parked", policy.offloads_activations);
  use("parked_gradients", policy.offloads_activation_gradients);
  use("prefetch", policy.prefetch);
  use("shard", policy.shard);
}

void to_json(Json& json, const Policy& policy) {
  for_each_stored_field(policy, [&](const char* name, const auto& field) { json[name] = field; });
  // Older checkpoints lack these, and ran with their defaults.
  if (policy.vocab_rows != kUsualVocabRows) json["vocab_rows"] = policy.vocab_rows;
  if (policy.keeps_rounded_weights) json["keeps_rounded_weights"] = true;
  if (policy.keeps_fp8_weights) json["keeps_fp8_weights"] = true;
  if (policy.mlp_tiles > 1) json["mlp_tiles"] = policy.mlp_tiles;
  if (policy.stages_on_disk > 0) json["stages_on_disk"] = policy.stages_on_disk;
}

void from_json(const Json& json, Policy& policy) {
  for_each_stored_field(policy, [&](const char* name, auto& field) { json.at(name).get_to(field); });
  policy.vocab_rows = json.value("vocab_rows", kUsualVocabRows);
  policy.keeps_rounded_weights = json.value("keeps_rounded_weights", false);
  policy.keeps_fp8_weights = json.value("keeps_fp8_weights", false);
  policy.mlp_tiles = json.value("mlp_tiles", int64_t{1});
  policy.stages_on_disk = json.value("stages_on_disk", int64_t{0});
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunRecord, step, updates, sequences, maths, placement, device, threads, policy)

namespace {

// The JSON library casts any number to an integer, and takes an enum's first value for a word that it does not know. So
// the record is serialized again and compared with what was given.
std::optional<RunRecord> read_exactly(const Json& fields) {
  const Json given = fields.flatten();
  for (const char* place :
       {"/step", "/updates", "/sequences", "/threads", "/policy/micro_batch", "/policy/wave", "/policy/prefetch"}) {
    if (!given.at(place).is_number_unsigned()) return std::nullopt;
  }
  if (!fields.value("skipped", Json(0U)).is_number_unsigned()) return std::nullopt;
  for (const char* name : {"vocab_rows", "mlp_tiles", "stages_on_disk"}) {
    if (!fields.at("policy").value(name, Json(0U)).is_number_unsigned()) return std::nullopt;
  }
  auto record = fields.get<RunRecord>();
  record.kernels = fields.value("kernels", KernelChoices());
  record.skipped = fields.value("skipped", int64_t{0});
  for (const DType dtype : {DType::f32, DType::bf16}) {
    if (fields.value("final_dtype", Json()) == name_of(dtype)) record.final_dtype = dtype;
  }
  const Json taken = Json(record).flatten();
  for (const auto& [place, value] : taken.items()) {
    if (given.at(place) != value) return std::nullopt;
  }
  return record;
}

// Whether the counts are safe to resume from and to do arithmetic with.
bool is_in_range(const RunRecord& record) {
  constexpr int64_t kLargestCount = int64_t{1} << 62;
  const auto are_within = [](std::initializer_list<int64_t> values, int64_t least, int64_t most) {
    return std::min(values) >= least && std::max(values) <= most;
  };
  const Policy& policy = record.policy;
  return are_within({record.step, record.updates, record.sequences, record.skipped}, 0, kLargestCount) &&
         are_within({record.threads, policy.micro_batch, policy.wave, policy.vocab_rows, policy.mlp_tiles}, 1,
                    kLargestSize) &&
         policy.vocab_rows % 8 == 0 && are_within({policy.prefetch, policy.stages_on_disk}, 0, kLargestSize);
}

std::string value_in(const RunSettings& settings, const std::string& key) {
  return settings.contains(key) ? settings.at(key) : "not given";
}

// A constant rate does not depend on the length of the run, so that may change freely, unless the warm-up is a part of
// it.
bool is_harmless(const std::string& key, const RunSettings& settings) {
  return (key == "train.steps" || key == "train.epochs") &&
         value_in(settings, "optimizer.schedule") == "\"constant\"" && !settings.contains("optimizer.warmup_fraction");
}

}  // namespace

std::string RunRecord::to_json() const {
  Json fields = *this;
  if (!kernels.empty()) fields["kernels"] = kernels;
  if (skipped > 0) fields["skipped"] = skipped;
  if (final_dtype) fields["final_dtype"] = name_of(*final_dtype);
  return fields.dump();
}

RunRecord RunRecord::from_json(const std::string& text, const fs::path& source) {
  try {
    const std::optional<RunRecord> record = read_exactly(parse_json_object(text, source.string()));
    if (record && is_in_range(*record)) return *record;
  } catch (const Json::exception&) {
  }
  bad_input("{} does not hold the record of a run. Move it away.", source.string());
}

void resume_with(RunRecord& saved, const RunSettings& maths, bool allows_changes, const fs::path& source) {
  std::set<std::string> changed;
  for (const RunSettings* settings : {&std::as_const(saved.maths), &maths}) {
    for (const auto& [key, value] : *settings) {
      if (value_in(saved.maths, key) != value_in(maths, key)) changed.insert(key);
    }
  }
  const auto describe = [&](const std::string& key) {
    return fmt::format("{}: {}, and now {}", key, value_in(saved.maths, key), value_in(maths, key));
  };
  if (changed.contains(kShapesSetting)) {
    bad_input("{} is of another model.\n  {}\n  Choose another output.dir.", source.string(), describe(kShapesSetting));
  }
  const bool was_dpo = saved.maths.contains(kBetaSetting), is_dpo = maths.contains(kBetaSetting);
  if (was_dpo != is_dpo || (is_dpo && changed.contains(kWeightsSetting))) {
    bad_input(
        "{} was trained {}, and DPO's reference is the model that a run starts from. Name that checkpoint as "
        "model.from, "
        "with another output.dir.",
        source.string(),
        was_dpo == is_dpo ? "from other weights"
        : was_dpo         ? "with DPO"
                          : "without DPO");
  }
  std::string list;
  for (const std::string& key : changed) {
    if (!is_harmless(key, maths)) list += "\n  " + describe(key);
  }
  if (!list.empty() && !allows_changes) {
    bad_input(
        "{} was trained with other settings:{}\n  Undo that, choose another output.dir, or go on with --allow-changes.",
        source.string(), list);
  }
  if (!list.empty()) log::warn("going on from {} with other settings:{}", source.string(), list);
  if (changed.contains("optimizer.name")) {
    log::warn("the new optimizer starts with an empty state");
    saved.updates = 0;
  }
  if (changed.contains(kDataSetting) || changed.contains("data.seq_len")) {
    log::warn("the data is cut into other sequences, and starts again from its beginning");
    saved.sequences = 0;
  }
  saved.maths = maths;
}

}  // namespace snug
