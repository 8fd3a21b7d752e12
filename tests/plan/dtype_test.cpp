// An op and its kernels share one definition, so a kernel cannot expect another dtype than its op declares. What is
// left to go wrong is a tensor of another dtype, and planning refuses that.
#include <gmock/gmock.h>

#include "plan/planner.hpp"
#include "runtime/cpu_device.hpp"
#include "tests/plan/workload.hpp"
#include "tests/support/errors.hpp"

namespace snug::test {
namespace {

template <class Args, class Pointer>
constexpr bool kTakesAsInput = requires(Args args, Pointer pointer) {
  args.x = pointer;
};

static_assert(kTakesAsInput<op::Norm<Bf16>, Bf16*> && !kTakesAsInput<op::Norm<Bf16>, float*>);
static_assert(kTakesAsInput<op::Gelu<float>, float*> && !kTakesAsInput<op::Gelu<float>, Bf16*>);

const Workload kOnACard{.sizes = {2, 64, 2, 100, 16}, .batch_size = 2};

// The model as recorded, but for the dtype of one storage.
Request with_dtype(const std::string& name, DType dtype) {
  Request request = kOnACard.request();
  request.record = [=, record = request.record](Mode mode, int64_t sequences, int64_t vocab_rows) {
    Graph graph = record(mode, sequences, vocab_rows);
    for (Storage& storage : graph.storages) {
      if (storage.name == name) storage.dtype = dtype;
    }
    return graph;
  };
  return request;
}

TEST(Dtypes, PlanningRefusesATensorThatItsKernelWouldMisread) {
  EXPECT_NO_THROW(make_plan(with_dtype("transformer.h.1.ln_1.out", DType::bf16), {2}));
  EXPECT_RUN_FAILED(make_plan(with_dtype("transformer.h.1.ln_1.out", DType::f32), {2}), "norm cannot take fp32");
  EXPECT_RUN_FAILED(make_plan(with_dtype("transformer.h.0.attn.log_sum_exp", DType::bf16), {2}),
                    "attention cannot take bf16");
}

TEST(Dtypes, PlanningRefusesAModelThatWasRecordedForAnotherDevice) {
  Request request = kOnACard.request();
  request.targets.device = request.targets.host;
  EXPECT_RUN_FAILED(make_plan(request, {2}), "embedding cannot take bf16", "computes in fp32");
}

TEST(Dtypes, ALaunchRefusesOneTooAndACopyConvertsNothing) {
  std::array<float, 4> memory{};
  const std::array buffers = {reinterpret_cast<std::byte*>(memory.data())};
  const Span floats{.buffer = 0, .dtype = DType::f32, .bytes = 8}, halves = floats.part(8, 4).as(DType::bf16);
  EXPECT_RUN_FAILED(open_cpu(1)->run(Stream::compute, op::Gelu<>{2, floats, halves}, Addresses(buffers)),
                    "gelu cannot take bf16 as its operand 2");
  EXPECT_RUN_FAILED(check_dtypes(op::Copy<>{floats, halves}, DType::f32), "copy cannot take bf16");
}

}  // namespace
}  // namespace snug::test
