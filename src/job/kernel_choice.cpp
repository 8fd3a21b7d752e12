#include "job/kernel_choice.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/json.hpp"
#include "base/log.hpp"

namespace snug {

std::vector<Standing> try_kernels(const Job& job, const DeviceInfo& card, const Plan& plan, Verdicts wanted) {
  const auto record = [&](int64_t sequences, int64_t length) {
    return job.record(card.target.dtype, sequences, length);
  };
  return hold_contests(contests_for(plan, job.request(card.target), job.config, card.target, record), card,
                       job.config.kernels.tune_timeout_s, wanted);
}

KernelChoices choose_kernels(const Job& job, const DeviceInfo& device, Plan& plan, const KernelChoices& earlier) {
  if (!device.is_cuda) return {};
  KernelChoices choices;
  job.world.guard([&] {
    if (job.world.is_first()) {
      choices = job.config.kernels.tune
                    ? choose_variants(try_kernels(job, device, plan, Verdicts::cached), device, earlier)
                    : choose_unchecked(plan, job.config, device.target, earlier);
    }
    choices = Json::parse(job.world.all_gather(Json(choices).dump())[0]).get<KernelChoices>();
    apply_choices(plan, choices, job.config, device.target);
  });
  std::vector<std::string> parts;
  for (const auto& [op, variant] : variants_in(plan)) parts.push_back(fmt::format("{} on {}", op, variant));
  log::info("kernels: {}", fmt::join(parts, ", "));
  return choices;
}

}  // namespace snug
