// Sizes, counts and times as people read them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace snug {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

std::string format_bytes(int64_t bytes);                    // "5.80 GiB"
std::string format_count(int64_t count);                    // "50,257"
std::string format_duration(double seconds);                // "3h50m"
std::string counted(int64_t count, std::string_view noun);  // "1 row", "2,048 rows"

// "7GiB", "1.5 GB" or "512B". KiB, MiB, ... are powers of 1024 and KB, MB, ... of 1000. A bare "7G" is ambiguous, and
// is rejected.
std::optional<int64_t> parse_bytes(std::string_view text);

}  // namespace snug
