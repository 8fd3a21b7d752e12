// The room that a run needs in output.dir.
#pragma once

#include "job/job.hpp"
#include "plan/summary.hpp"

namespace snug {

// The most that an unbroken run keeps there at once, with final/ in `dtype`.
BytesByKind disk_bytes(const Job& job, DType dtype);

// An error message, if the disk lacks room for the rest of a run of `steps` steps.
std::optional<std::string> disk_shortfall(const Job& job, DType dtype, std::optional<int64_t> steps);

}  // namespace snug
