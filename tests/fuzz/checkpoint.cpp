// The input: a checkpoint's manifest, and the one file beside it.
#include "store/checkpoint.hpp"

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/json.hpp"
#include "store/model_folder.hpp"
#include "tests/fuzz/target.hpp"
#include "train/run_record.hpp"

namespace snug::fuzz {
namespace {

// With the checksum that no mutation could get right.
Json resealed(Json manifest) {
  manifest.erase("checksum");
  manifest["checksum"] = format_fingerprint(fingerprint(manifest.dump()));
  return manifest;
}

void require_inside(const Json& files, const fs::path& checkpoint) {
  for (const auto& file : files.items()) {
    const fs::path path = fs::weakly_canonical(checkpoint / file.key());
    require(path.parent_path() == fs::canonical(checkpoint), "a manifest names only files in its folder");
  }
}

void resume_from(const Json& state, const fs::path& checkpoint) {
  RunRecord record = RunRecord::from_json(state.dump(), checkpoint);
  const Json written = Json::parse(record.to_json()).flatten();
  for (const auto& [place, value] : written.items()) {
    // Null stands for an empty list.
    require(value.is_null() || state.at(Json::json_pointer(place)).dump() == value.dump(),
            place + " is read as it stands");
  }
  // The training loop and the planner compute with these, where UBSan sees an overflow.
  require(record.step + 1 > 0 && record.updates + 1 > 0 && record.sequences + kLargestSize > 0 &&
              record.policy.micro_batch * record.policy.wave > 0 && record.policy.prefetch + kLargestSize > 0,
          "a run can go on from its counts");

  const RunSettings terms = {
      {"optimizer.name", "\"adamw\""}, {"optimizer.schedule", "\"constant\""}, {"data.seq_len", "9"}};
  RunRecord strict = record;
  const bool is_unchanged = passes([&] { resume_with(strict, terms, false, checkpoint); });
  require(!is_unchanged || (strict.updates == record.updates && strict.sequences == record.sequences),
          "nothing starts again unless changes are allowed");
  resume_with(record, terms, true, checkpoint);
}

}  // namespace

void fuzz_checkpoint(std::string_view input, const Folder& folder) {
  const std::vector<std::string> files = files_in(input, 2);
  const fs::path checkpoint = checkpoint_path(folder.path(), 1);
  folder.write(checkpoint / kWeightsFile, files[1]);
  folder.write("outside", files[1]);
  folder.write(checkpoint / "checkpoint.json", files[0]);
  open_checkpoint(checkpoint);

  const Json manifest = resealed(parse_json_object(files[0], "the manifest"));
  folder.write(checkpoint / "checkpoint.json", manifest.dump());
  const OpenedCheckpoint opened = open_checkpoint(checkpoint);
  require(opened.state.has_value() == opened.damage.empty(), "a checkpoint has a state, or says what is damaged");
  if (!opened.state) bad_input("{}", opened.damage);
  require_inside(manifest.at("files"), checkpoint);
  resume_from(Json::parse(*opened.state), checkpoint);
}

}  // namespace snug::fuzz
