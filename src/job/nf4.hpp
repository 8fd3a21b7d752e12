#pragma once

#include "job/job.hpp"

namespace snug {

// Sets Job::nf4, once the adapters are chosen: from the config, or from how model.from is stored or was trained.
void choose_nf4(Job& job, Job::Use use);

}  // namespace snug
