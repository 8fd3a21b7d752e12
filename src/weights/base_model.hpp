// The model that adapters were trained on. A checkpoint of adapters names it, in place of holding it.
#pragma once

#include "job/job.hpp"

namespace snug {

struct BaseModel {
  std::string name;    // a hub id, or a folder's absolute path
  std::string commit;  // of a hub id
  uint64_t fingerprint;

  // That of model.from.
  static BaseModel of(const Job& job, uint64_t fingerprint);
  void name_in(const fs::path& checkpoint) const;
};

struct FoundBase {
  ModelFolder folder;
  std::string fingerprint;  // that its weights must have
};
// A hub model is downloaded if need be. A folder that is gone is looked for where it lay relative to the checkpoint.
FoundBase find_base(const fs::path& checkpoint);

}  // namespace snug
