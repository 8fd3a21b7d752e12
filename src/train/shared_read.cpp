#include "train/shared_read.hpp"

namespace snug {

void read_on_all_ranks(const World& world, const std::function<void()>& read) {
  std::string failure;
  try {
    read();
  } catch (const Error& error) {
    failure = error.what();
  }
  const int64_t failures = world.sum(failure.empty() ? 0 : 1);
  if (failures == 0) return;
  const std::vector<std::string> messages = world.all_gather(failure);
  int rank = 0;
  while (messages[rank].empty()) ++rank;
  throw UnreadableBatch(ExitStatus::failed,
                        (failures < world.size() ? world.name_of(rank) + ": " : "") + messages[rank]);
}

}  // namespace snug
