#include "weights/base_model.hpp"

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "store/hub.hpp"

namespace snug {
namespace {

constexpr const char* kBaseFile = "base.json";

fs::path locate_base(const Json& base, const fs::path& checkpoint) {
  const std::string name = base.at("name");
  if (base.contains("commit")) {
    return resolve_location(name + "@" + base.at("commit").get<std::string>(), {}, Wanted::model);
  }
  const fs::path moved = fs::weakly_canonical(checkpoint / base.at("relative_path").get<std::string>());
  for (const fs::path& folder : {fs::path(name), moved}) {
    if (std::error_code unreadable; fs::exists(folder, unreadable)) return folder;
  }
  bad_input("{} holds only adapters, and the model that they adapt is gone. Put it back at {}, or link to it there.",
            checkpoint.string(), name);
}

}  // namespace

BaseModel BaseModel::of(const Job& job, uint64_t fingerprint) {
  const Location& from = job.config.model.from.value();
  const fs::path& folder = job.folder.value().path();
  if (folder == from.path) return {fs::weakly_canonical(fs::absolute(folder)).string(), "", fingerprint};
  return {from.name.substr(0, from.name.find('@')), folder.filename().string(), fingerprint};
}

void BaseModel::name_in(const fs::path& checkpoint) const {
  Json base = {{"name", name}, {"fingerprint", format_fingerprint(fingerprint)}};
  if (commit.empty()) {
    base["relative_path"] = fs::relative(name, checkpoint).string();
  } else {
    base["commit"] = commit;
  }
  write_file(checkpoint / kBaseFile, base.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

FoundBase find_base(const fs::path& checkpoint) {
  const fs::path file = checkpoint / kBaseFile;
  const Json base = parse_json_object(read_text(file, kMiB), file.string());
  try {
    return {ModelFolder(locate_base(base, checkpoint)), base.at("fingerprint")};
  } catch (const Json::exception&) {
    bad_input("{} does not name a model. Use another checkpoint.", file.string());
  }
}

}  // namespace snug
