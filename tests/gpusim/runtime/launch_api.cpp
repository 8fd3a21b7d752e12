// How a program hands over its kernels, and launches them.
#include <algorithm>
#include <cstring>
#include <optional>

#include "gpusim/exec/block.hpp"
#include "gpusim/ptx/decoder.hpp"
#include "gpusim/runtime/device.hpp"
#include "gpusim/runtime/sabotage.hpp"

using namespace gpusim;

namespace {

// nvcc wraps a translation unit's images like this.
struct FatBinaryWrapper {
  uint32_t magic;
  uint32_t version;
  const char* data;
};

struct FatBinaryHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_bytes;
  uint64_t image_bytes;
};

struct ImageHeader {
  static constexpr uint16_t kPtx = 1;

  uint16_t kind;
  uint16_t version;
  uint32_t header_bytes;
  uint64_t payload_bytes;
  std::array<uint32_t, 3> unused;
  int32_t architecture;
};

struct Binary {
  const FatBinaryWrapper* wrapper;
  std::optional<Module> module;
  int architecture = 0;
};

struct Entry {
  Binary* binary;
  const char* name;
  std::optional<Kernel> kernel;
  std::optional<uint32_t> dynamic_shared_limit;  // set by opting in
};

// Registration runs before main, in every process that holds CUDA code, so it must not start the device.
struct Registry {
  std::mutex mutex;
  std::map<const void*, Entry> entries;
};

Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

thread_local std::vector<Configuration> configurations;

// Reads the newest PTX that the card can run. Returns false if all of it is for newer cards.
bool load(Binary& binary) {
  if (binary.module) return true;
  FatBinaryHeader header;
  std::memcpy(&header, binary.wrapper->data, sizeof(header));
  const char* at = binary.wrapper->data + header.header_bytes;
  std::string_view best;
  bool has_ptx = false;
  bool for_hopper_alone = false;
  for (const char* end = at + header.image_bytes; at < end;) {
    ImageHeader image;
    std::memcpy(&image, at, sizeof(image));
    const char* payload = at + image.header_bytes;
    at = payload + image.payload_bytes;
    if (image.kind != ImageHeader::kPtx) continue;
    has_ptx = true;
    const std::string_view text(payload, strnlen(payload, image.payload_bytes));
    const bool specific = text.find("\n.target sm_90a") != std::string_view::npos;
    for_hopper_alone |= specific;
    if (image.architecture > settings().card.architecture) continue;
    if (image.architecture < binary.architecture + (specific ? 0 : 1)) continue;
    binary.architecture = image.architecture;
    best = text;
  }
  if (for_hopper_alone && binary.architecture == 0) {
    fail("wrong architecture: the kernel is for sm_90a alone, and the {} is sm_{}", settings().card.name,
         settings().card.architecture);
  }
  if (has_ptx && binary.architecture == 0) return false;
  if (best.find("\n.target") == std::string_view::npos) {
    fail("the program holds no plain PTX; build it with --no-compress and code=compute_80");
  }
  binary.module.emplace(best);
  return true;
}

// The name as the linker has it, or none.
std::string_view symbol_of(const void* function) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().entries.find(function);
  return found == registry().entries.end() ? "" : found->second.name;
}

// A call about one kernel, which is decoded on first use.
template <class Body>
cudaError_t kernel_call(const char* name, const void* function, Body body) {
  return runtime_call(name, [&](Device& card) {
    const std::lock_guard lock(registry().mutex);
    const auto found = registry().entries.find(function);
    if (found == registry().entries.end()) fail("{:#x} is not a kernel", address_of(function));
    Entry& entry = found->second;
    if (!load(*entry.binary)) return cudaErrorNoKernelImageForDevice;
    if (!entry.kernel) entry.kernel = decode_kernel(*entry.binary->module, entry.name, card.memory);
    body(card, entry);
    return cudaSuccess;
  });
}

uint32_t thread_limit(const Kernel& kernel) {
  return kernel.max_threads != 0 ? kernel.max_threads : kMaxThreadsPerBlock;
}

uint32_t dynamic_shared_limit(const Entry& entry) {
  return entry.dynamic_shared_limit.value_or(kSharedWithoutOptIn -
                                             std::min(kSharedWithoutOptIn, entry.kernel->static_shared_bytes));
}

void check_limits(const Entry& entry, const Extent& grid, const Extent& block, size_t shared_bytes) {
  const Kernel& kernel = *entry.kernel;
  std::string problem;
  if (volume(grid) == 0 || grid[0] > kMaxGridX || grid[1] > kMaxGridYZ || grid[2] > kMaxGridYZ) {
    problem = fmt::format("a grid of ({}, {}, {}); each side is at least 1, and y and z at most {}", grid[0], grid[1],
                          grid[2], kMaxGridYZ);
  } else if (volume(block) == 0 || volume(block) > thread_limit(kernel) || block[2] > kMaxBlockZ) {
    problem = fmt::format("a block of ({}, {}, {}); this kernel takes 1 to {} threads", block[0], block[1], block[2],
                          thread_limit(kernel));
  } else if (shared_bytes > dynamic_shared_limit(entry)) {
    problem = fmt::format("{} bytes of dynamic shared memory; the limit is {} until cudaFuncSetAttribute raises it",
                          shared_bytes, dynamic_shared_limit(entry));
  } else {
    return;
  }
  fail("launch past the card's limits: {}\n  of {}", problem, kernel.name);
}

}  // namespace

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream) {
  if (const auto failure = enter_launch(symbol_of(function))) return refusal(__func__, failure);
  return kernel_call(__func__, function, [&](Device& card, const Entry& entry) {
    const Kernel& kernel = *entry.kernel;
    Launch launch{&kernel,
                  {grid.x, grid.y, grid.z},
                  {block.x, block.y, block.z},
                  static_cast<uint32_t>(shared_bytes),
                  std::vector<std::byte>(kernel.parameter_bytes)};
    check_limits(entry, launch.grid, launch.block, shared_bytes);
    for (size_t i = 0; i < kernel.parameters.size(); ++i) {
      std::memcpy(&launch.parameters[kernel.parameters[i].offset], arguments[i], kernel.parameters[i].size);
    }
    const Sabotage sabotage(kernel.name);
    auto work = [&card, sabotage, shared_bytes, queued = std::move(launch)]() mutable {
      KernelCounts& counts = card.counts[queued.kernel->name];
      ++counts.launches;
      counts.dynamic_shared_bytes = std::max(counts.dynamic_shared_bytes, shared_bytes);
      if (!settings().dry) run_launch(queued, card.memory, card.random, counts);
      sabotage.strike(card.memory);
    };
    card.enqueue(stream, kernel.name, std::move(work), sabotage.gate());
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const auto& [id, padding, value] = config->attrs[i];
    if (id == cudaLaunchAttributeClusterDimension) {
      if (value.clusterDim.x * value.clusterDim.y * value.clusterDim.z == 1) continue;
      stop("unknown launch attribute: a cluster of several blocks");
    }
    // Leave to overlap with the kernel before is leave that need not be taken.
    if (id != cudaLaunchAttributeProgrammaticStreamSerialization)
      stop(fmt::format("unknown launch attribute {}", int{id}));
  }
  return cudaLaunchKernel(function, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes,
                          config->stream);
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return kernel_call(__func__, function, [&](Device&, Entry& entry) {
    if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return;
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
      fail("unknown function attribute {}", static_cast<int>(attribute));
    const Card& card = settings().card;
    if (value < 0 || int64_t{value} + entry.kernel->static_shared_bytes > card.shared_per_block) {
      fail(
          "launch past the card's limits: {} dynamic and {} static bytes of shared memory; a block of the {} has {}\n  "
          "of {}",
          value, entry.kernel->static_shared_bytes, card.name, card.shared_per_block, entry.kernel->name);
    }
    entry.dynamic_shared_limit = value;
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return kernel_call(__func__, function, [&](Device&, const Entry& entry) {
    *attributes = {};
    attributes->sharedSizeBytes = entry.kernel->static_shared_bytes;
    attributes->localSizeBytes = entry.kernel->local_bytes;
    attributes->maxThreadsPerBlock = static_cast<int>(thread_limit(*entry.kernel));
    attributes->maxDynamicSharedSizeBytes = static_cast<int>(dynamic_shared_limit(entry));
    attributes->ptxVersion = entry.binary->architecture;
    attributes->binaryVersion = settings().card.architecture;
  });
}

// By threads and shared memory alone: PTX does not say how many registers a kernel will take.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function, int threads,
                                                                   size_t shared_bytes, unsigned) {
  return kernel_call(__func__, function, [&](Device&, const Entry& entry) {
    const Card& card = settings().card;
    *blocks = static_cast<int>(std::min<uint64_t>(
        card.threads_per_multiprocessor / round_up(std::max(threads, 1), kLanes),
        card.shared_per_multiprocessor / (kSharedBase + entry.kernel->static_shared_bytes + shared_bytes)));
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads,
                                                          size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, shared_bytes, 0);
}

// The calls that nvcc writes into a program.
extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  return reinterpret_cast<void**>(new Binary{static_cast<const FatBinaryWrapper*>(wrapper)});
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}

void __cudaRegisterFunction(void** binary, const char* function, char*, const char* name, int, uint3*, uint3*, dim3*,
                            dim3*, int*) {
  const std::lock_guard lock(registry().mutex);
  registry().entries.try_emplace(function, Entry{reinterpret_cast<Binary*>(binary), name});
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  const Configuration last = configurations.back();
  configurations.pop_back();
  std::tie(*grid, *block, *shared_bytes, *stream) = std::tie(last.grid, last.block, last.shared_bytes, last.stream);
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"
