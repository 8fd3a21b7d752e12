#include <cstdio>

#include "cli/commands.hpp"

namespace snug {

void sample_command(const World& world, const SampleRequest& request) {
  if (!world.is_first()) return;
  sample(request, [](std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), stdout);
    flush_results();
  });
}

}  // namespace snug
