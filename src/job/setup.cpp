#include "job/setup.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "job/ranks.hpp"
#include "runtime/cpu_device.hpp"
#include "runtime/cuda_device.hpp"

namespace snug {

namespace {

std::unique_ptr<Device> find_device(const Job& job) {
  const std::optional<DeviceChoice> choice = job.config.train.device;
  if (choice != DeviceChoice::cpu) {
    CudaSearch found = find_cuda(job.world.local_rank());
    if (found.device) return std::move(found.device);
    if (choice == DeviceChoice::cuda) {
      bad_input("{}: {}. Set it to \"cpu\" or \"auto\" to run without a GPU.", job.config.blame("train.device"),
                found.why_not);
    }
    log::info("{}, so this runs on the CPU", found.why_not);
  }
  return open_cpu(job.threads);
}

Target target_of_absent_card(const Job& job, int architecture) {
  return cuda_target(architecture, job.config.kernels.attention == KernelChoice::library ? kNewestCudnn : 0);
}

}  // namespace

std::unique_ptr<Device> open_device(const Job& job) {
  std::unique_ptr<Device> device = find_device(job);
  require_own_devices(job.world, device->info());
  if (device->info().details.starts_with("sm_90,")) {
    for (const std::string& sentence : rejected_hopper_kernels()) log::warn("{}. A slower kernel stands in.", sentence);
  }
  if (job.rank.has_collectives) job.world.in_step([&] { device->join(job.world); });
  return device;
}

DeviceInfo device_to_plan_for(const Job& job) {
  if (job.config.train.device != DeviceChoice::cuda) return find_device(job)->info();
  std::string why_not;
  try {
    const CudaSearch found = find_cuda();
    if (found.device) return found.device->info();
    why_not = found.why_not;
  } catch (const Error& unusable) {
    log::warn("{}", unusable.what());
    why_not = "this machine's card cannot be used";
  }
  if (!job.config.memory.budget) {
    bad_input(
        "{}: {}, so there is no free memory to go by. Name the card to plan for with --gpu, or give its size, as in "
        "--set memory.budget=7GiB.",
        job.config.blame("memory.budget"), why_not);
  }
  const int architecture = job.trains_in_fp8() ? kOldestArchitectureWithFp8 : 80;
  return {.is_cuda = true,
          .name = fmt::format("an sm_{} card", architecture),
          .details = why_not,
          .target = target_of_absent_card(job, architecture)};
}

DeviceInfo device_to_plan_for(const Job& job, const Card& card) {
  return {.is_cuda = true,
          .name = std::string(card.device_names.front()),
          .details = fmt::format("sm_{}", card.architecture),
          .target = target_of_absent_card(job, card.architecture)};
}

}  // namespace snug
