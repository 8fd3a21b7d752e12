#include "runtime/nccl.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "base/log.hpp"
#include "base/overloaded.hpp"
#include "runtime/watchdog.hpp"

namespace snug {
namespace {

// The part of NCCL 2's interface that snug uses. Its header is not in every toolkit.
using Result = int;
constexpr Result kSuccess = 0;
constexpr Result kInProgress = 7;
constexpr int kSum = 0;
constexpr int kUint8 = 1;
struct UniqueId {
  char bytes[128];
};

int type_of(DType dtype) { return dtype == DType::f32 ? 7 : dtype == DType::f64 ? 8 : 9; }

struct Api {
  template <class Function>
  Function* find(const char* name) const {
    void* function = dlsym(library, name);
    if (function == nullptr) bad_input("this NCCL has no {}. Install NCCL 2.14 or later.", name);
    return reinterpret_cast<Function*>(function);
  }

  static void* open() {
    void* opened = dlopen("libnccl.so.2", RTLD_NOW);
    if (opened != nullptr) return opened;
    bad_input(
        "several GPUs need NCCL, which cannot be opened: {}. Install it (libnccl2, or nvidia-nccl from PyPI), and "
        "put its folder in LD_LIBRARY_PATH.",
        dlerror());
  }

  using Reduce = Result(const void*, void*, size_t, int, int, ncclComm*, CUstream_st*);
  using Gather = Result(const void*, void*, size_t, int, ncclComm*, CUstream_st*);

  void* library = open();
  Result (*get_version)(int*) = find<Result(int*)>("ncclGetVersion");
  const char* (*error_string)(Result) = find<const char*(Result)>("ncclGetErrorString");
  const char* (*last_error)(ncclComm*) = find<const char*(ncclComm*)>("ncclGetLastError");
  Result (*unique_id)(UniqueId*) = find<Result(UniqueId*)>("ncclGetUniqueId");
  Result (*init)(ncclComm**, int, UniqueId, int) = find<Result(ncclComm**, int, UniqueId, int)>("ncclCommInitRank");
  Result (*async_error)(ncclComm*, Result*) = find<Result(ncclComm*, Result*)>("ncclCommGetAsyncError");
  Result (*abort)(ncclComm*) = find<Result(ncclComm*)>("ncclCommAbort");
  Result (*finalize)(ncclComm*) = find<Result(ncclComm*)>("ncclCommFinalize");
  Result (*destroy)(ncclComm*) = find<Result(ncclComm*)>("ncclCommDestroy");
  Reduce* all_reduce = find<Reduce>("ncclAllReduce");
  Reduce* reduce_scatter = find<Reduce>("ncclReduceScatter");
  Gather* all_gather = find<Gather>("ncclAllGather");
};

const Api& api() {
  static const Api opened;
  return opened;
}

int version_code() {
  int code = 0;
  api().get_version(&code);
  return code;
}

std::string describe(Result result, const char* doing) {
  return fmt::format("NCCL failed while {}: {}. {} NCCL_DEBUG=INFO NCCL_DEBUG_FILE=nccl.%h.%p.log says more.", doing,
                     api().error_string(result), api().last_error(nullptr));
}

void check(Result result, const char* doing) {
  if (result != kSuccess) run_failed("{}", describe(result, doing));
}

// NCCL prints its version on standard output, which is for snug's results.
class OutputAsLog {
 public:
  OutputAsLog() { point_output_at(STDERR_FILENO); }
  OutputAsLog(OutputAsLog&&) = delete;
  ~OutputAsLog() {
    point_output_at(output_);
    close(output_);
  }

 private:
  void point_output_at(int file) const {
    std::fflush(stdout);
    if (output_ >= 0) dup2(file, STDOUT_FILENO);
  }

  int output_ = dup(STDOUT_FILENO);
};

}  // namespace

Nccl::Nccl(const World& world) : world_(world) {
  const OutputAsLog diverted;
  const Api& nccl = api();
  UniqueId id{};
  if (world.is_first()) check(nccl.unique_id(&id), "starting");
  std::memcpy(id.bytes, world.all_gather({id.bytes, sizeof id.bytes})[0].data(), sizeof id.bytes);
  check(nccl.init(&communicator_, world.size(), id, world.rank()), "joining the ranks");
  if (world.watchdog() == nullptr) return;
  world.watchdog()->watch({{[this] { return fault(); },
                            [this] {
                              is_aborted_ = true;
                              api().abort(communicator_);
                            }}});
}

Nccl::~Nccl() {
  Watchdog* watchdog = world_.watchdog();
  if (watchdog != nullptr) watchdog->watch(std::nullopt);
  if (std::uncaught_exceptions() == 0) {
    world_.in_step([&] { leave(); });  // on a broken network it may never return
  } else if (world_.size() == 1) {
    // With other ranks it could wait for their aborts, and they have yet to hear of the error.
    api().abort(communicator_);
  }
}

void Nccl::leave() const {
  const Result finalized = api().finalize(communicator_);
  const Result result = finalized == kSuccess ? api().destroy(communicator_) : finalized;
  if (result != kSuccess) log::warn("the work is done, but {}", describe(result, "leaving the job"));
}

void Nccl::halt_if_aborted() const {
  while (is_aborted_) pause();
}

std::optional<std::string> Nccl::problem_on(int architecture) {
  // Up to this release, collectives of 512 KiB and more end in an illegal memory access there.
  constexpr int kLastToFailOnSm120 = 22602;
  if (architecture / 10 != 12 || version_code() > kLastToFailOnSm120) return std::nullopt;
  return fmt::format(
      "NCCL {} crashes on sm_{} cards, as all up to 2.26.2 do. Install a newer one (libnccl2, or the one that comes "
      "with PyTorch 2.8 or later), and put its folder first in LD_LIBRARY_PATH",
      version(), architecture);
}

std::string Nccl::version() {
  const int code = version_code();
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

std::optional<std::string> Nccl::fault() const {
  Result state = kSuccess;
  const Result asked = api().async_error(communicator_, &state);
  if (asked == kSuccess && (state == kSuccess || state == kInProgress)) return std::nullopt;
  return describe(asked == kSuccess ? state : asked, "running a collective");
}

void Nccl::enqueue(const Op& op, const Addresses& at, CUstream_st* stream) const {
  halt_if_aborted();
  const Overloaded collective{
      [&](const op::AllReduce<>& o) {
        return api().all_reduce(at(o.data), at(o.data), o.data.elements(), type_of(o.data.dtype), kSum, communicator_,
                                stream);
      },
      [&](const op::ReduceScatter<>& o) {
        return api().reduce_scatter(at(o.whole), at(o.part), o.part.elements(), type_of(o.part.dtype), kSum,
                                    communicator_, stream);
      },
      [&](const op::AllGather<>& o) {
        return api().all_gather(at(o.part), at(o.whole), o.part.bytes, kUint8, communicator_, stream);
      },
      [](const auto&) -> Result { run_failed("internal error: NCCL was given an op that is no collective."); }};
  check(std::visit(collective, op), "starting a collective");
}

}  // namespace snug
