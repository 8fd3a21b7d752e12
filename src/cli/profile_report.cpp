#include "cli/profile_report.hpp"

#include <fmt/format.h>

#include <cmath>

#include "base/units.hpp"

namespace snug {
namespace {

std::string rate_text(const ProfileRow& row) {
  if (row.resource == Resource::compute) return fmt::format("{:.3g} TFLOP/s", row.flops / row.seconds / 1e12);
  return fmt::format("{:.1f} GB/s", row.bytes / row.seconds / 1e9);
}

// The columns from "ms" on.
std::string times_text(const ProfileRow& row) {
  std::string time = fmt::format("{:>11.3f}{:>16}", 1000 * row.seconds, rate_text(row));
  if (row.bound_seconds == 0) return time;
  return time + fmt::format("{:>11.3f}{:>9.0f}%", 1000 * row.bound_seconds, 100 * row.bound_seconds / row.seconds);
}

}  // namespace

Fields profile_json(const Profile& profile) {
  Fields result = {{"limit", nullptr}, {"busy_ms", nullptr}, {"ceilings", nullptr}, {"ops", Fields::array()}};
  for (const ProfileRow& row : profile.rows) {
    result["ops"].push_back({{"name", row.name},
                             {"needs", name_of(row.resource)},
                             {"calls", row.calls},
                             {"flops", row.flops},
                             {"bytes", row.bytes},
                             {"ms", profile.ceilings ? Fields(1000 * row.seconds) : Fields()},
                             {"bound_ms", row.bound_seconds > 0 ? Fields(1000 * row.bound_seconds) : Fields()}});
  }
  if (!profile.ceilings) return result;
  result["limit"] = name_of(profile.limit());
  for (size_t index = 0; index < kResources; ++index) {
    result["busy_ms"][std::string(name_of(static_cast<Resource>(index)))] = 1000 * profile.busy_seconds[index];
  }
  result["ceilings"] = {{"flops_per_s", profile.ceilings->flops},
                        {"memory_bytes_per_s", profile.ceilings->memory_bytes},
                        {"bus_bytes_per_s", profile.ceilings->bus_bytes}};
  return result;
}

void print_profile(const Profile& profile) {
  fmt::print("\n{:<24}{:<8}{:>7}{:>11}{:>12}{:>11}{:>16}{:>11}{:>10}\n", "in one step", "needs", "calls", "GFLOP",
             "bytes", "ms", "rate", "bound, ms", "reached");
  for (const ProfileRow& row : profile.rows) {
    fmt::print("{:<24}{:<8}{:>7}{:>11}{:>12}{}\n", row.name, name_of(row.resource), format_count(row.calls),
               row.flops > 0 ? fmt::format("{:.3f}", row.flops / 1e9) : "", format_bytes(std::llround(row.bytes)),
               profile.ceilings ? times_text(row) : "  not measured");
  }
  if (!profile.ceilings) return fmt::print("\nlimit      not measured: this device gives no times\n");

  fmt::print(
      "\nceilings   {:.3g} TFLOP/s in a large matmul, {:.1f} GB/s in a copy, {:.1f} GB/s over the bus\nbusy, ms  ",
      profile.ceilings->flops / 1e12, profile.ceilings->memory_bytes / 1e9, profile.ceilings->bus_bytes / 1e9);
  for (size_t index = 0; index < kResources; ++index) {
    fmt::print("{} {} {:.1f}", index > 0 ? "," : "", name_of(static_cast<Resource>(index)),
               1000 * profile.busy_seconds[index]);
  }
  fmt::print("\nlimit      {}\n", name_of(profile.limit()));
}

}  // namespace snug
