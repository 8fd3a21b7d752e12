#include "weights/base_model.hpp"

#include "base/fingerprint.hpp"
#include "base/json.hpp"

namespace snug {

BaseModel BaseModel::of(const Job& job, uint64_t fingerprint) {
  const Location& from = job.config.model.from.value();
  FoundBase base{job.folder.value().path()};
  if (job.start_adapters) {
    base = find_base(base.path, Wanted::model);
  } else if (base.path != from.path) {
    base.hub_id = from.name.substr(0, from.name.find('@'));
  }
  if (base.hub_id.empty()) return {fs::weakly_canonical(fs::absolute(base.path)).string(), "", fingerprint, job.nf4};
  return {base.hub_id, base.path.filename().string(), fingerprint, job.nf4};
}

void BaseModel::name_in(const fs::path& adapters) const {
  Json base = {{"name", name}, {"fingerprint", format_fingerprint(fingerprint)}};
  if (commit.empty()) {
    base["relative_path"] = fs::relative(name, adapters).string();
  } else {
    base["commit"] = commit;
  }
  if (nf4) base["nf4"] = {{"nested", nf4->is_nested}, {"skipped", nf4->skipped}};
  write_file(adapters / kBaseFile, base.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace snug
