// The model that adapters were trained on. A folder of adapters names it, in place of holding it.
#pragma once

#include "job/job.hpp"

namespace snug {

struct BaseModel {
  std::string name;      // a hub id, or a folder's absolute path
  std::string commit;    // of a hub id
  uint64_t fingerprint;  // of its weights as they are stored
  std::optional<Nf4Settings> nf4;

  // model.from itself, or the base of its adapters if the job continues to train them.
  static BaseModel of(const Job& job, uint64_t fingerprint);
  // Writes the file by which find_base() finds this model from a folder of adapters.
  void name_in(const fs::path& adapters) const;
};

}  // namespace snug
