#include "runtime/cpu_device.hpp"

#include <cstring>

#include "base/units.hpp"
#include "kernels/cpu/kernels.hpp"
#include "runtime/dispatch.hpp"
#include "runtime/host.hpp"
#include "runtime/mpi_collectives.hpp"

namespace snug {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads)
      : context_{{threads}},
        info_{.is_cuda = false,
              .name = host_cpu_name(),
              .details = fmt::format("{} thread{}, {}", threads, threads == 1 ? "" : "s", cpu::describe_kernels()),
              .target = cpu_target(threads)} {}

  const DeviceInfo& info() const override { return info_; }
  Memory allocate(Space, int64_t bytes) override { return allocate_host(bytes); }

  void join(const World& world) override { collectives_.emplace(world); }

  void run(Stream, const Op& op, const Addresses& at) override {
    if (const auto* filling = std::get_if<op::Fill<>>(&op)) {
      fill(at(filling->out), filling->value, filling->out.bytes);
    } else if (const auto* copying = std::get_if<op::Copy<>>(&op)) {
      copy(at(copying->to), at(copying->from), copying->from.bytes);
    } else if (is_collective(op)) {
      collectives_.value().run(op, at);
    } else {
      launch_kernel(context_, op, at);
    }
  }

  void reserve_events(int) override {}
  void signal(Stream, int) override {}
  void wait(Stream, int) override {}
  void wait_on_host(int) override {}
  void synchronize() override {}

  void copy(void* to, const void* from, int64_t bytes) override {
    in_pieces(bytes, [=](int64_t at, int64_t size) {
      std::memcpy(static_cast<std::byte*>(to) + at, static_cast<const std::byte*>(from) + at, size);
    });
  }

  void fill(void* to, std::byte value, int64_t bytes) override {
    in_pieces(bytes, [=](int64_t at, int64_t size) {
      std::memset(static_cast<std::byte*>(to) + at, static_cast<int>(value), size);
    });
  }

 private:
  // One core does not use all the memory's bandwidth.
  template <class Work>
  void in_pieces(int64_t bytes, const Work& work) const {
    const int threads = context_.machine.threads;
    const int64_t piece = std::max(kMiB, ceil_div(bytes, threads));
#pragma omp parallel for num_threads(threads) if (bytes > piece)
    for (int64_t at = 0; at < bytes; at += piece) work(at, std::min(piece, bytes - at));
  }

  cpu::Context context_;
  DeviceInfo info_;
  std::optional<MpiCollectives> collectives_;
};

}  // namespace

Target cpu_target(int threads) {
  return {DType::f32, kCpuRates, [threads](const Op& op) { return scratch_bytes_on(cpu::Machine{threads}, op); }};
}

std::unique_ptr<Device> open_cpu(int threads) { return std::make_unique<CpuDevice>(threads); }

}  // namespace snug
