// Scalars and texts for TensorBoard.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/files.hpp"

namespace snug {

// A new event file in `folder`, which must exist. It makes TensorBoard discard what earlier files hold for `first_step`
// and later, so that each step appears once after a resume.
class EventFile {
 public:
  // `clock` gives seconds since 1970.
  EventFile(const fs::path& folder, int64_t first_step, double (*clock)() = wall_time);

  // Readers see the value as soon as this returns.
  void add(int64_t step, std::string_view tag, double value);
  // TensorBoard shows it as it is, and not as Markdown.
  void add_text(int64_t step, std::string_view tag, std::string_view text);

 private:
  static double wall_time();

  double (*clock_)();
  OutputFile file_;
};

}  // namespace snug
