// The optimizer's state in a checkpoint. Every rank makes these calls, and only the first touches the file.
#pragma once

#include "job/job.hpp"
#include "weights/model_state.hpp"

namespace snug {

// AdamW's moments are converted if the file has them full and the job compact, or the other way round.
void read_optimizer_state(const Job& job, ModelState state, const fs::path& file);

}  // namespace snug
