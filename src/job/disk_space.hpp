// The room that a run needs in output.dir.
#pragma once

#include "job/job.hpp"
#include "plan/summary.hpp"

namespace snug {

// The most that an unbroken run keeps there at once, with final/ in `dtype`.
BytesByKind disk_bytes(const Job& job, DType dtype);

// An error message, if the disk lacks room for the rest of a run of `steps` steps. `carried` are the bytes of a
// multimodal model's other parts, which only its weight files tell.
std::optional<std::string> disk_shortfall(const Job& job, const Plan& plan, DType dtype, std::optional<int64_t> steps,
                                          int64_t carried = 0);

// On the disk where the folder is, or would be made. Nothing if the system does not say.
std::optional<int64_t> free_bytes_at(const fs::path& folder);

// Whether memory.disk is given, and is no folder in memory on any rank. Every rank calls it at the same point.
bool is_disk_usable(const Job& job);

}  // namespace snug
