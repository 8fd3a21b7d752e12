#include "runtime/cuda_device.hpp"

#include <cuda_runtime_api.h>

#include <vector>

#include "base/error.hpp"
#include "base/units.hpp"
#include "kernels/cuda/check.hpp"
#include "kernels/cuda/cublas_lt.hpp"
#include "kernels/cuda/cudnn.hpp"
#include "kernels/cuda/kernels.hpp"
#include "runtime/cuda_graph.hpp"
#include "runtime/cuda_peaks.hpp"
#include "runtime/dispatch.hpp"
#include "runtime/host.hpp"
#include "runtime/nccl.hpp"
#include "runtime/pinned_memory.hpp"
#include "runtime/stream_timer.hpp"

namespace snug {
namespace {

using cuda::check;

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, const cudaDeviceProp& card, int driver)
      : index_(index),
        context_{{10 * card.major + card.minor, cuda::find_cudnn().version},
                 card.multiProcessorCount,
                 nullptr,
                 &cublas_,
                 &cudnn_} {
    int least = 0;
    int greatest = 0;
    check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "asking for the streams' priorities");
    for (const Stream stream : {Stream::compute, Stream::upload, Stream::download, Stream::network}) {
      // A collective must not queue behind a large kernel: every rank would wait for it.
      check(cudaStreamCreateWithPriority(&handle(stream), cudaStreamNonBlocking,
                                         stream == Stream::network ? greatest : least),
            "creating a stream");
    }
    info_ = {.is_cuda = true,
             .name = card.name,
             .details = fmt::format("sm_{}, {}, driver for CUDA {}, cuBLASLt {}", context_.machine.architecture,
                                    format_bytes(static_cast<int64_t>(card.totalGlobalMem)), version_text(driver),
                                    cublas_.version()),
             .free_bytes = free_bytes_now(),
             .peak_flops = stated_peak_flops(card.name),
             .target = cuda_target(context_.machine.architecture, context_.machine.cudnn_version),
             .identity = {card.uuid.bytes, sizeof card.uuid.bytes}};
    if (context_.machine.cudnn_version > 0) info_.details += ", " + describe_cudnn();
  }

  // Errors are left unchecked here and when memory is freed: after a fault every call fails, and it has been reported.
  ~CudaDevice() override {
    nccl_.reset();
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
    for (cudaStream_t one : streams_) {
      if (one != nullptr) cudaStreamDestroy(one);
    }
  }

  const DeviceInfo& info() const override { return info_; }

  std::optional<int64_t> free_bytes_now() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "asking for the card's free memory");
    return static_cast<int64_t>(free);
  }

  Memory allocate(Space space, int64_t bytes) override {
    if (space == Space::pageable || bytes == 0) return allocate_host(bytes);
    return space == Space::device ? allocate_on_card(bytes) : pinned_.allocate(bytes);
  }

  void join(const World& world) override {
    if (const auto problem = Nccl::problem_on(context_.machine.architecture)) bad_input("{}.", *problem);
    nccl_.emplace(world);
    // NCCL takes memory for each collective's kernels at its first use. That must be before the plan is made.
    constexpr int64_t kPart = 256 * kKiB;
    const Span whole{.buffer = 0, .dtype = DType::f32, .bytes = kPart * world.size()};
    const Span part = whole.part(whole.bytes, kPart);
    {
      const Memory memory = allocate_on_card(whole.bytes + kPart);
      fill(memory.get(), std::byte{0}, whole.bytes + kPart);
      const std::array buffers = {memory.get()};
      for (const Op& op :
           std::array<Op, 3>{op::AllReduce<>{whole}, op::ReduceScatter<>{whole, part}, op::AllGather<>{part, whole}}) {
        run(Stream::network, op, Addresses(buffers));
      }
      synchronize();
    }
    info_.free_bytes = free_bytes_now();
    info_.details += ", NCCL " + Nccl::version();
  }

  void run(Stream stream, const Op& op, const Addresses& at) override {
    if (const auto* filling = std::get_if<op::Fill<>>(&op)) {
      enqueue_fill(stream, at(filling->out), filling->value, filling->out.bytes);
    } else if (const auto* copying = std::get_if<op::Copy<>>(&op)) {
      enqueue_copy(stream, at(copying->to), at(copying->from), copying->from.bytes);
    } else if (is_collective(op)) {
      nccl_.value().enqueue(op, at, handle(stream));
    } else {
      context_.stream = handle(stream);
      launch_kernel(context_, op, at);
    }
  }

  void reserve_events(int count) override {
    while (static_cast<int>(events_.size()) < count) {
      cudaEvent_t event = nullptr;
      // A wait that spins would take a core from the host's update.
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync), "creating an event");
      events_.push_back(event);
    }
  }

  void signal(Stream stream, int event) override {
    check(cudaEventRecord(events_[event], handle(stream)), "recording an event");
  }
  void wait(Stream stream, int event) override {
    check(cudaStreamWaitEvent(handle(stream), events_[event], 0), "making a stream wait");
  }
  void wait_on_host(int event) override {
    check(cudaSetDevice(index_), "choosing the card");  // each thread has its own choice
    check_wait(cudaEventSynchronize(events_[event]));
  }
  void synchronize() override { check_wait(cudaDeviceSynchronize()); }

  std::function<void()> capture(const std::function<void()>& enqueue) override {
    return [this, launch = capture_graph(handle(Stream::compute), handle(Stream::network), enqueue)] {
      if (nccl_) nccl_->halt_if_aborted();
      launch();
    };
  }

  std::unique_ptr<Timer> timer(Stream stream) override { return stream_timer(handle(stream)); }

  void copy(void* to, const void* from, int64_t bytes) override {
    synchronize();
    enqueue_copy(Stream::compute, to, from, bytes);
    synchronize();
  }

  void fill(void* to, std::byte value, int64_t bytes) override {
    synchronize();
    enqueue_fill(Stream::compute, to, value, bytes);
    synchronize();
  }

 private:
  cudaStream_t& handle(Stream stream) { return streams_[static_cast<size_t>(stream)]; }

  void check_wait(cudaError_t status) const {
    if (nccl_) nccl_->halt_if_aborted();
    check(status, "running a step");
  }

  void enqueue_copy(Stream stream, void* to, const void* from, int64_t bytes) {
    for (int64_t done = 0, part = 0; done < bytes; done += part) {
      std::byte* target = static_cast<std::byte*>(to) + done;
      const std::byte* source = static_cast<const std::byte*>(from) + done;
      part = pinned_.bytes_to_edge(target, pinned_.bytes_to_edge(source, bytes - done));
      check(cudaMemcpyAsync(target, source, part, cudaMemcpyDefault, handle(stream)), "copying memory");
    }
  }

  void enqueue_fill(Stream stream, void* to, std::byte value, int64_t bytes) {
    check(cudaMemsetAsync(to, static_cast<int>(value), bytes, handle(stream)), "filling memory");
  }

  Memory allocate_on_card(int64_t bytes) const {
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // or the next launch would report it
      does_not_fit("{} refused {}, with {} free at the start. Another program may have taken the memory since.",
                   info_.name, format_bytes(bytes), format_bytes(*info_.free_bytes));
    }
    check(status, "allocating the card's memory");
    return {static_cast<std::byte*>(memory), [](std::byte* start) { cudaFree(start); }};
  }

  int index_;
  cuda::CublasLt cublas_;
  cuda::Cudnn cudnn_;
  std::optional<Nccl> nccl_;
  PinnedMemory pinned_;
  cuda::Context context_;
  DeviceInfo info_;
  std::array<cudaStream_t, kStreams> streams_{};
  std::vector<cudaEvent_t> events_;
};

}  // namespace

std::vector<std::string> card_names() {
  int cards = 0;
  if (cudaGetDeviceCount(&cards) != cudaSuccess) return {};
  std::vector<std::string> names;
  for (int index = 0; index < cards; ++index) {
    cudaDeviceProp card{};
    names.emplace_back(cudaGetDeviceProperties(&card, index) == cudaSuccess ? card.name
                                                                            : "a card that does not answer");
  }
  return names;
}

std::optional<std::string> nccl_version() {
  try {
    return Nccl::version();
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<std::string> nccl_problem() {
  cudaDeviceProp card{};
  if (!nccl_version() || card_names().empty() || cudaGetDeviceProperties(&card, 0) != cudaSuccess) return std::nullopt;
  return Nccl::problem_on(10 * card.major + card.minor);
}

std::string describe_cudnn() {
  const auto& [version, why_not] = cuda::find_cudnn();
  if (version == 0) return "no cuDNN: " + why_not;
  return fmt::format("cuDNN {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

CudaSearch find_cuda(int local_rank) {
  constexpr const char* kUseCpu = "set train.device = \"cpu\" (to sample, --device cpu)";
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return {.why_not = "no NVIDIA driver is installed"};

  int cards = 0;
  const cudaError_t status = cudaGetDeviceCount(&cards);
  if (status == cudaErrorStubLibrary) return {.why_not = "only the CUDA toolkit's stub of the driver is installed"};
  if (status == cudaErrorNoDevice || (status == cudaSuccess && cards == 0)) return {.why_not = "no GPU is visible"};
  if (status == cudaErrorInsufficientDriver || driver / 1000 < CUDART_VERSION / 1000) {
    bad_input(
        "the NVIDIA driver is too old: it runs CUDA {}, and this snug was built with CUDA {}. Update the driver, "
        "build snug with an older toolkit (12.4 or later), or {}.",
        version_text(driver), version_text(CUDART_VERSION), kUseCpu);
  }
  if (status != cudaSuccess) {
    bad_input("the NVIDIA driver cannot be used: {} ({}). Check `nvidia-smi`, or {}.", cudaGetErrorString(status),
              cudaGetErrorName(status), kUseCpu);
  }

  const int index = local_rank % cards;
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, index), "reading the card's properties");
  if (10 * card.major + card.minor < cuda::kOldestArchitecture) {
    bad_input(
        "{} is too old: it is sm_{}{}, and snug's bf16 kernels need sm_{} (Ampere) or later. Choose another "
        "card with CUDA_VISIBLE_DEVICES, or {}.",
        card.name, card.major, card.minor, cuda::kOldestArchitecture, kUseCpu);
  }
  check(cudaSetDevice(index), "opening the card");
  return {std::make_unique<CudaDevice>(index, card, driver)};
}

}  // namespace snug
