// What `snug bench --profile` adds to the benchmark's output.
#pragma once

#include "base/json.hpp"
#include "diagnosis/profile.hpp"

namespace snug {

nlohmann::ordered_json profile_json(const Profile& profile);
void print_profile(const Profile& profile);

}  // namespace snug
