#include "job/disk_space.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "runtime/disk_arena.hpp"
#include "store/checkpoint.hpp"
#include "store/user_files.hpp"

namespace snug {
namespace {

// The most checkpoints on disk at once. `replaceable` of them exist already, and the newest is from step `taken`.
int64_t most_checkpoints(const OutputConfig& output, std::optional<int64_t> steps, int64_t replaceable, int64_t taken) {
  const int64_t most = output.keep + 1;  // the oldest goes only once the new one is whole
  if (!steps) return most;
  const int64_t every = std::max<int64_t>(1, output.save_every.steps);
  return std::min(most, replaceable + (*steps > taken ? ceil_div(*steps, every) - taken / every : 0));
}

BytesByKind bytes_with(int64_t checkpoints, const Job& job, DType dtype, int64_t carried = 0) {
  const Graph graph = job.record(DType::f32, 1);
  const int64_t parameters = graph.parameter_count();
  const int64_t trained = graph.trained_count();
  const int64_t adapters = job.config.model.lora_rank > 0 ? trained : 0;
  int64_t state = 0;
  for (const ParameterGroup& group : group_parameters(graph)) {
    if (group.is_frozen) continue;
    const std::vector<Optimizer::State> buffers = job.optimizer->state(group, {0, group.elements});
    for (const Optimizer::Stored& stored : job.optimizer->stored(group)) {
      state += Parameter{.shape = stored.shape}.elements() * size_of(buffers[stored.state].dtype);
    }
  }
  // The draft of best/ is gone before final/ is written.
  const int64_t models = job.config.data.val.empty() && !job.config.data.val_fraction ? 1 : 2;

  BytesByKind bytes{};
  bytes[static_cast<size_t>(Kind::weights)] =
      checkpoints * trained * size_of(adapters > 0 ? DType::f32 : job.optimizer->dtype()) +
      models * (adapters * size_of(DType::f32) + parameters * size_of(dtype)) +
      (models + (adapters > 0 ? 0 : checkpoints)) * carried;
  bytes[static_cast<size_t>(Kind::optimizer)] = checkpoints * state;
  if (job.config.debug.gradients) bytes[static_cast<size_t>(Kind::gradients)] = trained * size_of(DType::f32);
  return bytes;
}

// What the run has written so far and will replace, with the drafts that a kill has left.
int64_t bytes_to_reuse(const fs::path& run) {
  int64_t bytes = 0;
  std::error_code unreadable;
  for (const auto& folder : fs::directory_iterator(run, unreadable)) {
    const std::string name = folder.path().filename().string();
    const bool is_whole = name.starts_with("step-") && !folder.path().has_extension() && !reason_to_keep(folder);
    if (!is_whole && name != "best" && !name.ends_with(".draft")) continue;
    for (const auto& file : fs::recursive_directory_iterator(folder, unreadable)) {
      const uintmax_t size = file.file_size(unreadable);
      if (!unreadable) bytes += static_cast<int64_t>(size);
    }
  }
  return bytes;
}

bool are_on_one_disk(const fs::path& one, const fs::path& other) {
  struct stat first {};
  struct stat second {};
  return stat(nearest_existing(one).c_str(), &first) == 0 && stat(nearest_existing(other).c_str(), &second) == 0 &&
         first.st_dev == second.st_dev;
}

}  // namespace

BytesByKind disk_bytes(const Job& job, DType dtype) {
  return bytes_with(most_checkpoints(job.config.output, job.config.train.steps, 0, 0), job, dtype);
}

std::optional<std::string> disk_shortfall(const Job& job, const Plan& plan, DType dtype, std::optional<int64_t> steps,
                                          int64_t carried) {
  const fs::path folder = fs::absolute(job.config.output.dir);
  std::error_code unknown;
  const std::vector<int64_t> saved =
      fs::is_directory(folder, unknown) ? checkpoint_steps(folder) : std::vector<int64_t>{};
  const int64_t replaceable = std::count_if(
      saved.begin(), saved.end(), [&](int64_t step) { return !reason_to_keep(checkpoint_path(folder, step)); });
  const int64_t checkpoints =
      most_checkpoints(job.config.output, steps, replaceable, saved.empty() ? 0 : saved.front());
  const int64_t needed = total(bytes_with(checkpoints, job, dtype, carried)) - bytes_to_reuse(folder);
  const std::optional<int64_t> free = free_bytes_at(folder);
  const bool is_shared = job.has_disk && are_on_one_disk(folder, job.config.memory.disk.value());
  const int64_t offloaded = is_shared ? plan.bytes_in(Space::disk) * job.ranks_per_node : 0;
  if (!free || needed + offloaded <= *free) return std::nullopt;
  return fmt::format(
      "{}: the run needs {} for its checkpoints and its model{}, and that disk has {} free. Make room, lower "
      "output.keep, or choose another folder.",
      job.config.blame("output.dir"), format_bytes(needed),
      offloaded > 0 ? fmt::format(" beside {} for memory.disk", format_bytes(offloaded)) : "", format_bytes(*free));
}

std::optional<int64_t> free_bytes_at(const fs::path& folder) {
  std::error_code unknown;
  const auto free = static_cast<int64_t>(fs::space(nearest_existing(folder), unknown).available);
  return unknown ? std::nullopt : std::optional(free);
}

bool is_disk_usable(const Job& job) {
  const Config& config = job.config;
  if (!config.memory.disk) return false;
  if (std::error_code absent; !fs::is_directory(nearest_existing(*config.memory.disk), absent))
    bad_input("{}: that is not a folder. Choose another.", config.blame("memory.disk"));
  if (job.world.sum(is_in_memory(*config.memory.disk) ? 1 : 0) == 0) return true;
  log::warn("{}: that folder is in memory, so it adds nothing to the host's. Name one on a drive.",
            config.blame("memory.disk"));
  return false;
}

}  // namespace snug
