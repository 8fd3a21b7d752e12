#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <set>

#include "base/text.hpp"

namespace snug::log {
namespace {

constexpr int kShortestBar = 8, kLongestBar = 40;

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("snug", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern("%^%n:%$ %v");
    return made;
  }();
  return instance;
}

std::function<void(std::string_view)> forward;

std::mutex mutex;
std::string showing;  // the progress line that the terminal's cursor is on
std::set<std::string> warnings;

bool is_terminal() {
  static const bool answer = [] {
    const char* const type = std::getenv("TERM");
    return isatty(STDERR_FILENO) != 0 && (type == nullptr || std::string_view(type) != "dumb");
  }();
  return answer;
}

// The last column stays empty, since some terminals wrap as soon as it is written.
int usable_columns() {
  winsize size{};
  return (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80) - 1;
}

void draw(std::string_view line) { std::fputs(fmt::format("\r{}\x1b[K", printable(line)).c_str(), stderr); }

std::string bar(double fraction, int cells) {
  const int filled = static_cast<int>(std::clamp(fraction, 0.0, 1.0) * cells);
  return fmt::format("  [{:=<{}}{: <{}}]", "", filled, "", cells - filled);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    const bool is_plain = code == '\n' || code == '\t' || (code >= ' ' && code <= '~') || code >= 0xa0;
    shown += is_plain ? std::string(text.substr(0, bytes)) : fmt::format("\\x{:02x}", text[0] & 0xff);
    text.remove_prefix(is_plain ? bytes : 1);
  }
  return shown;
}

void forward_warnings(std::function<void(std::string_view)> send) { forward = std::move(send); }

void write(Level level, std::string_view message) {
  if (forward && level == Level::warning) forward(message);
  if (forward && level != Level::error) return;
  if (level == Level::error) keep_progress();
  const std::lock_guard lock(mutex);
  if (level == Level::warning && !warnings.emplace(message).second) return;
  if (!showing.empty()) draw("");
  if (level == Level::info) logger().info("{}", printable(message));
  if (level == Level::warning) logger().warn("warning: {}", printable(message));
  if (level == Level::error) logger().error("error: {}", printable(message));
  if (!showing.empty()) draw(showing);
}

// Widths are measured in bytes, which is safe: no character takes more columns than bytes.
std::string ProgressLine::render(std::optional<int> columns) const {
  for (std::vector<Detail> kept = details;;) {
    std::string rest;
    for (const Detail& detail : kept) rest += "  " + detail.text;
    if (!columns) return label + rest;
    const int spare = *columns - static_cast<int>(label.size() + rest.size());
    // In steps of four, so that the bar does not twitch with each digit of the details.
    const int cells = std::min(kLongestBar, (spare - static_cast<int>(bar(0, 0).size())) / 4 * 4);
    if (spare >= 0) return label + (fraction && cells >= kShortestBar ? bar(*fraction, cells) : "") + rest;
    if (kept.empty()) break;
    kept.erase(std::min_element(kept.begin(), kept.end(),
                                [](const Detail& one, const Detail& other) { return one.priority < other.priority; }));
  }
  size_t end = *columns;
  while (end > 0 && (label[end] & 0xc0) == 0x80) --end;
  return label.substr(0, end);
}

void progress(const ProgressLine& line) {
  if (forward || !is_terminal()) return write(Level::info, line.render(std::nullopt));
  const std::lock_guard lock(mutex);
  showing = line.render(usable_columns());
  draw(showing);
}

double progress_period() { return is_terminal() ? 0.1 : 5.0; }

void erase_progress() {
  const std::lock_guard lock(mutex);
  if (!std::exchange(showing, "").empty()) draw("");
}

void keep_progress() {
  const std::lock_guard lock(mutex);
  if (!std::exchange(showing, "").empty()) std::fputc('\n', stderr);
}

}  // namespace snug::log
