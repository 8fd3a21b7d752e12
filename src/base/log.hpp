// Messages for the user, on standard error.
#pragma once

#include <fmt/format.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace snug::log {

enum class Level { info, warning, error };

// A warning is written once, however many ranks raise it.
void write(Level level, std::string_view message);

// The text with its control characters and stray bytes spelled out, so that it cannot steer a terminal.
std::string printable(std::string_view text);

// For all ranks but the first: information and progress are dropped, and warnings go to `send`.
void forward_warnings(std::function<void(std::string_view)> send);

struct ProgressLine {
  struct Detail {
    std::string text;
    int priority;  // on a narrow terminal, the lowest goes first
  };

  std::string label;
  std::optional<double> fraction;  // of the job, for the bar
  std::vector<Detail> details;

  // In at most `columns` columns, with a bar if there is room. Without `columns`, all of it and no bar.
  std::string render(std::optional<int> columns) const;
};

// On a terminal, a line that the next one replaces and that messages are written above. In a log, a plain line.
void progress(const ProgressLine& line);
// Seconds that should pass between two progress lines.
double progress_period();
// Both end the line on a terminal: the first takes it away, and the second leaves it standing.
void erase_progress();
void keep_progress();

template <class... Args>
void info(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::info, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::warning, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace snug::log
