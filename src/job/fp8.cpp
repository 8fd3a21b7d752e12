#include "job/fp8.hpp"

#include "base/error.hpp"

namespace snug {
namespace {

double share_of_flops_in_fp8(const Job& job) {
  const Graph graph = job.record(DType::f32, 1);
  double flops = 0;
  for (const Stage& stage : graph.stages) {
    for (const std::vector<Op>* ops : {&stage.forward, &stage.backward}) {
      for (const Op& op : *ops) flops += is_fp8_matmul(op) ? matmul_flops(op) : 0;
    }
  }
  return flops / graph.matmul_flops();
}

}  // namespace

void require_usable_fp8(const Job& job, const DeviceInfo& device) {
  if (!job.trains_in_fp8()) return;
  const std::string option = job.config.blame("train.matmul_dtype");
  if (!device.target.has_fp8) {
    bad_input("{}: {} has no FP8, which needs sm_89 or later, as in an RTX 40 card or an H100. Set it to \"auto\".",
              option, device.name);
  }
  if (share_of_flops_in_fp8(job) == 0) {
    bad_input(
        "{}: FP8 takes linear layers whose input and output widths are multiples of {}, and this model has none. Set "
        "it to \"auto\", or change model.width.",
        option, kFp8Multiple);
  }
}

std::string describe_fp8(const Job& job) {
  return fmt::format(
      "{:.0f}% of training's FLOPs; not attention, the head, experts, adapters, or widths that are no multiple of {}",
      100 * share_of_flops_in_fp8(job), kFp8Multiple);
}

}  // namespace snug
