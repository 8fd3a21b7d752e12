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

// Escapes control characters and invalid UTF-8, so that the text cannot inject terminal escape sequences.
std::string printable(std::string_view text);

// For all ranks but the first: information and progress are dropped, and warnings go to `send`.
void forward_warnings(std::function<void(std::string_view)> send);

struct ProgressLine {
  struct Detail {
    std::string text;
    int priority;  // on a narrow terminal, the lowest is dropped first
  };

  std::string label;
  std::optional<double> fraction;  // of the job, for the bar
  std::vector<Detail> details;

  // In at most `columns` columns, with a bar if there is room. Without `columns`, all of it and no bar.
  std::string render(std::optional<int> columns) const;
};

// On a terminal, redraws one line in place, below any messages. In a log, writes a plain line.
void progress(const ProgressLine& line);
// Seconds that should pass between two progress lines.
double progress_period();
// On a terminal, these end the progress line, by erasing it or by leaving it on the screen.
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
