#include "job/kernel_choice.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.hpp"
#include "base/log.hpp"
#include "runtime/cuda_device.hpp"

namespace snug {

Target with_allowed_kernels(Target target, const Config& config) {
  target.variants = [all = target.variants, &config](const Op& op) {
    std::vector<KernelVariant> variants = all(op);
    if (variants.empty()) return variants;
    const bool is_matmul = is_fused_by_snug(op);
    const auto asked = kind_of(op) == OpKind::attention ? config.kernels.attention
                       : is_matmul                      ? config.kernels.matmul
                                                        : config.kernels.vocab;
    if (!asked && config.kernels.tune) return variants;
    if (is_matmul && variants.size() == 1) return variants;  // only the library takes this shape
    const auto is_library = [](KernelVariant variant) { return variant.family == KernelVariant::Family::library; };
    if (!asked && kind_of(op) == OpKind::matmul) {
      // Without a timing the library runs. snug's own kernels stay in the list for a checkpoint that has chosen them.
      std::stable_partition(variants.begin(), variants.end(), is_library);
      return variants;
    }
    std::erase_if(variants,
                  [&](KernelVariant variant) { return is_library(variant) != (asked == KernelChoice::library); });
    // So that a device that gives no times can run the kernel that skips rows.
    if (kind_of(op) == OpKind::vocab && config.kernels.tune)
      std::stable_partition(variants.begin(), variants.end(), [](KernelVariant one) { return one == kSkipsRows; });
    if (!variants.empty()) return variants;
    bad_input(
        "{}: cuDNN cannot run this attention. It takes rows that are not packed, no sliding window or soft cap, heads "
        "whose size is a multiple of 8 up to 128, and 2 tokens or more (before 9.16, a multiple of 128). Its backward "
        "pass needs 9.18 on sm_100, and does not repeat its bits on sm_120. This machine has {}. Set it to \"auto\" or "
        "\"fused\".",
        config.blame("kernels.attention"), describe_cudnn());
  };
  return target;
}

std::vector<TunedCase> try_kernels(const Job& job, const DeviceInfo& card, const Plan& plan, CacheUse wanted) {
  const auto record = [&](Mode mode, int64_t sequences, int64_t length) {
    return job.record(card.target.dtype, sequences, length, mode);
  };
  return run_tuning_cases(tuning_cases_for(plan, job.request(card.target), record), card,
                          job.config.kernels.tune_timeout_s, wanted);
}

KernelChoices choose_kernels(const Job& job, const DeviceInfo& device, Plan& plan, const KernelChoices& earlier) {
  if (!device.is_cuda) return {};
  const Target target = job.request(device.target).targets.device;
  KernelChoices choices;
  job.world.guard([&] {
    if (job.world.is_first()) {
      choices = job.config.kernels.tune
                    ? choose_variants(try_kernels(job, device, plan, CacheUse::cached), device, earlier)
                    : choose_unchecked(plan, target, earlier);
    }
    choices = Json::parse(job.world.all_gather(Json(choices).dump())[0]).get<KernelChoices>();
    apply_choices(plan, choices, target);
  });
  std::vector<std::string> parts;
  for (const auto& [op, variant] : variants_in(plan)) parts.push_back(fmt::format("{} on {}", op, variant));
  if (!parts.empty()) log::info("kernels: {}", fmt::join(parts, ", "));
  return choices;
}

}  // namespace snug
