// The card itself, and the runtime's calls about it and about errors.
#include "gpusim/runtime/device.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "gpusim/runtime/sabotage.hpp"

namespace gpusim {
namespace {

// Handles 0, 1 and 2 are the default streams.
constexpr uintptr_t kFirstStreamHandle = 0x100;

thread_local cudaError_t last_error = cudaSuccess;
thread_local int selected_ordinal = 0;
pid_t owner = 0;

// Work that nobody waited for may hold a fault too.
void finish() {
  if (getpid() != owner) return;
  locked_call("exit", [](Device& card) {
    if (!Sabotage::has_crashed()) card.scheduler.drain();
    if (settings().counts_file.empty()) return;
    write_counts(card.counts, card.rank_counts, card.memory.peak_device_bytes(), card.memory.peak_pinned_bytes());
  });
}

struct ErrorText {
  const char* name;
  const char* description;
};

ErrorText describe(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return {"cudaSuccess", "no error"};
    case cudaErrorInvalidValue:
      return {"cudaErrorInvalidValue", "invalid argument"};
    case cudaErrorMemoryAllocation:
      return {"cudaErrorMemoryAllocation", "out of memory"};
    case cudaErrorInitializationError:
      return {"cudaErrorInitializationError", "initialization error"};
    case cudaErrorDevicesUnavailable:
      return {"cudaErrorDevicesUnavailable", "CUDA-capable device(s) is/are busy or unavailable"};
    case cudaErrorInsufficientDriver:
      return {"cudaErrorInsufficientDriver", "CUDA driver version is insufficient for CUDA runtime version"};
    case cudaErrorNoDevice:
      return {"cudaErrorNoDevice", "no CUDA-capable device is detected"};
    case cudaErrorInvalidDevice:
      return {"cudaErrorInvalidDevice", "invalid device ordinal"};
    case cudaErrorNoKernelImageForDevice:
      return {"cudaErrorNoKernelImageForDevice", "no kernel image is available for execution on the device"};
    case cudaErrorIllegalAddress:
      return {"cudaErrorIllegalAddress", "an illegal memory access was encountered"};
    case cudaErrorStreamCaptureInvalidated:
      return {"cudaErrorStreamCaptureInvalidated", "operation failed due to a previous error during capture"};
    case cudaErrorNotReady:
      return {"cudaErrorNotReady", "device not ready"};
    case cudaErrorNotSupported:
      return {"cudaErrorNotSupported", "operation not supported"};
    case cudaErrorHostMemoryAlreadyRegistered:
      return {"cudaErrorHostMemoryAlreadyRegistered", "part or all of the requested memory range is already mapped"};
    default:
      return {"cudaErrorUnknown", "unknown error"};
  }
}

// The error that a call can meet while the card stays usable. A call without one can only report a kernel's crash.
std::optional<cudaError_t> own_error(std::string_view name) {
  // By the start of the name. A kernel is loaded into the card's memory when it is first used.
  constexpr std::pair<std::string_view, cudaError_t> kErrors[] = {
      {"cudaGetDevice", cudaErrorInitializationError},
      {"cudaSetDevice", cudaErrorDevicesUnavailable},
      {"cudaGetDriverEntryPoint", cudaErrorNotSupported},
      {"cudaStreamBeginCapture", cudaErrorNotSupported},
      {"cudaStreamEndCapture", cudaErrorStreamCaptureInvalidated},
      {"cudaMalloc", cudaErrorMemoryAllocation},
      {"cudaHostAlloc", cudaErrorMemoryAllocation},
      {"cudaHostRegister", cudaErrorMemoryAllocation},
      {"cudaStreamCreate", cudaErrorMemoryAllocation},
      {"cudaEventCreate", cudaErrorMemoryAllocation},
      {"cudaGraphInstantiate", cudaErrorMemoryAllocation},
      {"cudaGraphUpload", cudaErrorMemoryAllocation},
      {"cudaFunc", cudaErrorMemoryAllocation},
      {"cudaLaunchKernel", cudaErrorMemoryAllocation},
  };
  for (const auto& [start, error] : kErrors) {
    if (name.starts_with(start)) return error;
  }
  return std::nullopt;
}

int pci_bus(int ordinal) { return settings().visible_cards[ordinal] + 1; }

// All cards are alike in these.
int attribute_value(cudaDeviceAttr attribute) {
  const Card& card = settings().card;
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return card.architecture / 10;
    case cudaDevAttrComputeCapabilityMinor:
      return card.architecture % 10;
    case cudaDevAttrMultiProcessorCount:
      return card.multiprocessors;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return card.threads_per_multiprocessor;
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return kSharedWithoutOptIn;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return card.shared_per_block;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return card.shared_per_multiprocessor;
    case cudaDevAttrReservedSharedMemoryPerBlock:
      return card.shared_per_multiprocessor - card.shared_per_block;
    case cudaDevAttrL2CacheSize:
      return card.l2_bytes;
    case cudaDevAttrWarpSize:
      return 32;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY:
      return kMaxThreadsPerBlock;
    case cudaDevAttrMaxBlockDimZ:
      return kMaxBlockZ;
    case cudaDevAttrMaxGridDimX:
      return kMaxGridX;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ:
      return kMaxGridYZ;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor:
      return 64 << 10;
    case cudaDevAttrAsyncEngineCount:
      return 2;
    case cudaDevAttrUnifiedAddressing:
    case cudaDevAttrCanMapHostMemory:
    case cudaDevAttrConcurrentKernels:
    case cudaDevAttrHostRegisterSupported:
    case cudaDevAttrStreamPrioritiesSupported:
      return 1;
    // A card that yields no time has no clock rate either.
    case cudaDevAttrClockRate:
    case cudaDevAttrMemoryClockRate:
    case cudaDevAttrGlobalMemoryBusWidth:
    case cudaDevAttrComputeMode:
    case cudaDevAttrIntegrated:
    case cudaDevAttrKernelExecTimeout:
    case cudaDevAttrCooperativeLaunch:
    case cudaDevAttrPciDeviceId:
    case cudaDevAttrPciDomainId:
      return 0;
    default:
      fail("unknown device attribute {}", static_cast<int>(attribute));
  }
}

cudaDeviceProp properties(int ordinal) {
  const auto size = [](cudaDeviceAttr attribute) { return static_cast<size_t>(attribute_value(attribute)); };
  cudaDeviceProp p{};
  std::snprintf(p.name, sizeof(p.name), "gpusim %s", std::string(settings().card.name).c_str());
  p.pciBusID = pci_bus(ordinal);
  std::snprintf(p.uuid.bytes, sizeof(p.uuid.bytes), "gpusim card %03d", p.pciBusID & 0xff);
  // A sabotaged card is another card, so that what a program has cached of the sound one does not apply.
  const size_t faults = std::hash<std::string>()(settings().spoiled + " " + settings().hanging + " " +
                                                 settings().crashing + " " + std::to_string(settings().split_depth));
  std::memcpy(p.uuid.bytes, &faults, sizeof faults);
  p.totalGlobalMem = settings().card.memory;
  p.major = attribute_value(cudaDevAttrComputeCapabilityMajor);
  p.minor = attribute_value(cudaDevAttrComputeCapabilityMinor);
  p.multiProcessorCount = attribute_value(cudaDevAttrMultiProcessorCount);
  p.maxThreadsPerMultiProcessor = attribute_value(cudaDevAttrMaxThreadsPerMultiProcessor);
  p.sharedMemPerBlock = size(cudaDevAttrMaxSharedMemoryPerBlock);
  p.sharedMemPerBlockOptin = size(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  p.sharedMemPerMultiprocessor = size(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  p.reservedSharedMemPerBlock = size(cudaDevAttrReservedSharedMemoryPerBlock);
  p.l2CacheSize = attribute_value(cudaDevAttrL2CacheSize);
  p.warpSize = attribute_value(cudaDevAttrWarpSize);
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = kMaxThreadsPerBlock;
  p.maxThreadsDim[2] = kMaxBlockZ;
  p.maxGridSize[0] = kMaxGridX;
  p.maxGridSize[1] = p.maxGridSize[2] = kMaxGridYZ;
  p.regsPerBlock = p.regsPerMultiprocessor = attribute_value(cudaDevAttrMaxRegistersPerBlock);
  p.asyncEngineCount = attribute_value(cudaDevAttrAsyncEngineCount);
  p.unifiedAddressing = p.canMapHostMemory = p.concurrentKernels = p.hostRegisterSupported =
      p.streamPrioritiesSupported = 1;
  return p;
}

// A call about one of the visible cards, which it does not open.
template <class Body>
cudaError_t ordinal_call(const char* name, int ordinal, Body body) {
  if (const cudaError_t error = refusal(name); error != cudaSuccess) return error;
  if (ordinal < 0 || ordinal >= std::ssize(settings().visible_cards)) return note_error(cudaErrorInvalidDevice);
  locked_call(name, [&](Device&) { body(); });
  return cudaSuccess;
}

}  // namespace

size_t Device::any_stream(cudaStream_t handle) const {
  if (handle == nullptr || handle == cudaStreamLegacy) {
    for (const auto& capture : captures.all()) {
      for (const size_t captured : capture->streams()) {
        if (!scheduler.is_blocking(captured)) continue;
        fail("capture rule broken: the default stream would wait for stream {}, which is being captured", captured);
      }
    }
    return kLegacyStream;
  }
  const size_t number = address_of(handle) - kFirstStreamHandle;
  if (!scheduler.is_live(number)) fail("{:#x} is not a live stream", address_of(handle));
  return number;
}

size_t Device::stream(cudaStream_t handle) const {
  const size_t number = any_stream(handle);
  if (captures.of(number)) fail("capture rule broken: this call cannot be captured on stream {}", number);
  return number;
}

void Device::submit(cudaStream_t handle, Command command) {
  const size_t number = any_stream(handle);
  if (const std::shared_ptr<Capture> capture = captures.of(number)) return capture->add(number, std::move(command));
  ++rank_counts.commands_outside_graphs;
  command(number);
}

void Device::enqueue(cudaStream_t handle, std::string_view name, std::function<void()> run,
                     std::function<bool()> gate) {
  submit(handle, [this, name, work = std::move(run), opens = std::move(gate)](size_t number) {
    scheduler.enqueue(number, name, work, opens);
  });
}

cudaStream_t Device::handle(size_t stream) { return reinterpret_cast<cudaStream_t>(kFirstStreamHandle + stream); }

void Device::open() {
  if (ordinal < 0) ordinal = selected_ordinal;
  if (ordinal == selected_ordinal) return;
  fail(
      "wrong card: the process uses card {}, and this thread card {}; each thread is on card 0 until it calls "
      "cudaSetDevice",
      ordinal, selected_ordinal);
}

Device& device() {
  static Device& instance = *[] {
    owner = getpid();
    std::atexit(finish);
    return new Device;
  }();
  return instance;
}

cudaError_t availability() {
  if (Sabotage::has_crashed()) return cudaErrorIllegalAddress;
  // A driver runs every runtime of its own major version.
  if (settings().driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  return settings().visible_cards.empty() ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t refusal(std::string_view name, std::optional<Failure::How> failure) {
  if (failure && !own_error(name)) Sabotage::crash();
  if (!failure || availability() != cudaSuccess) return note_error(availability());
  locked_call("a failure", [](Device& card) { card.captures.invalidate(); });
  // That call has a capture to end, and then finds it invalidated.
  return name == "cudaStreamEndCapture" ? cudaSuccess : note_error(*own_error(name));
}

cudaError_t note_error(cudaError_t error) {
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

}  // namespace gpusim

using namespace gpusim;

cudaError_t cudaPeekAtLastError() { return availability() != cudaSuccess ? availability() : last_error; }

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(cudaError_t error) { return describe(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return describe(error).description; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = settings().driver_version;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return ordinal_call(__func__, 0, [&] { *count = static_cast<int>(settings().visible_cards.size()); });
}
cudaError_t cudaGetDevice(int* ordinal) {
  return ordinal_call(__func__, 0, [&] { *ordinal = selected_ordinal; });
}
cudaError_t cudaSetDevice(int ordinal) {
  return ordinal_call(__func__, ordinal, [&] {
    selected_ordinal = ordinal;
    device().open();
  });
}
cudaError_t cudaSetDeviceFlags(unsigned) {
  return ordinal_call(__func__, 0, [] {});
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* result, int ordinal) {
  return ordinal_call(__func__, ordinal, [&] { *result = properties(ordinal); });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int ordinal) {
  return ordinal_call(__func__, ordinal, [&] { std::snprintf(text, size, "0000:%02X:00.0", pci_bus(ordinal)); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  return ordinal_call(__func__, ordinal, [&] {
    *value = attribute == cudaDevAttrPciBusId ? pci_bus(ordinal) : attribute_value(attribute);
  });
}
