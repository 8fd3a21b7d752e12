// What `snug bench --profile` adds to the benchmark's output.
#pragma once

#include "base/json.hpp"
#include "diagnosis/profile.hpp"

namespace snug {

using Fields = nlohmann::ordered_json;

Fields profile_json(const Profile& profile);
void print_profile(const Profile& profile);

}  // namespace snug
