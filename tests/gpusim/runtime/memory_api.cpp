// The runtime's calls that allocate, copy and fill.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "gpusim/runtime/device.hpp"

using namespace gpusim;

namespace {

bool is_refused(const Memory& memory, Origin origin, uint64_t size) {
  const Settings& machine = settings();
  if (origin != Origin::kDevice) {
    return size > machine.most_pinned_at_once || memory.pinned_bytes() + size > machine.most_pinned_bytes;
  }
  // Where the program can know what is free, asking for more is its fault, and stops the run.
  return machine.withheld_bytes + machine.library_bytes > 0 && !memory.has_room_on_device(size);
}

cudaError_t allocate(const char* name, Origin origin, void** pointer, size_t size) {
  return runtime_call(name, [&](Device& card) {
    if (is_refused(card.memory, origin, size)) return cudaErrorMemoryAllocation;
    *pointer = size == 0 ? nullptr : reinterpret_cast<void*>(card.memory.allocate(origin, size));
    return cudaSuccess;
  });
}

cudaError_t release(const char* name, Origin origin, void* pointer) {
  return runtime_call(name, [&](Device& card) {
    if (pointer == nullptr) return;
    card.scheduler.synchronise_all();
    card.memory.release(origin, address_of(pointer));
  });
}

// Zeroes host memory. Whole pages of pinned memory, taken to be anonymous, are given back in place of being touched.
void deliver_zeros(const Memory& memory, std::byte* data, uint64_t size) {
  const Allocation* allocation = memory.find(address_of(data));
  const auto page = static_cast<uint64_t>(getpagesize());
  const uint64_t head = round_up(address_of(data), page) - address_of(data);
  if (allocation == nullptr || size < head + page) {
    std::memset(data, 0, size);
    return;
  }
  const uint64_t pages = (size - head) / page * page;
  std::memset(data, 0, head);
  madvise(data + head, pages, MADV_DONTNEED);
  std::memset(data + head + pages, 0, size - head - pages);
}

enum class Place { kDevice, kPinned, kPageable };

struct Copy {
  Copy(Device& device, void* target, const void* source, uint64_t bytes)
      : card(device),
        to(address_of(target)),
        from(address_of(source)),
        size(bytes),
        to_place(locate(to, "write")),
        from_place(locate(from, "read")) {}

  Place locate(uint64_t address, const char* what) const {
    if (address != 0 && !is_device_address(address) && !card.memory.overlaps(address, size)) return Place::kPageable;
    return card.memory.require(address, size, what).on_host() ? Place::kPinned : Place::kDevice;
  }

  void check(cudaMemcpyKind kind) const {
    const int actual = (from_place == Place::kDevice ? 2 : 0) + (to_place == Place::kDevice ? 1 : 0);
    constexpr std::array kKinds{"host to host", "host to device", "device to host", "device to device"};
    if (kind != cudaMemcpyDefault && kind != actual)
      fail("the copy is {}, but its kind says otherwise", kKinds[actual]);
    if (to < from + size && from < to + size) fail("the source and the destination of a copy overlap");
  }

  // `staged` holds the bytes of a pageable source, as they were at the call.
  void run(const std::vector<std::byte>& staged) const {
    if (from_place == Place::kDevice && to_place == Place::kDevice) return card.memory.copy_on_device(to, from, size);
    const std::byte* source = from_place == Place::kPageable ? staged.data() : card.memory.read(from, size, "read");
    std::byte* target =
        to_place == Place::kPageable ? reinterpret_cast<std::byte*>(to) : card.memory.write(to, size, "write");
    if (settings().dry) {
      if (to_place != Place::kDevice) deliver_zeros(card.memory, target, size);
    } else {
      card.scheduler.write_pinned({to, to + size}, [&] { std::memcpy(target, source, size); });
    }
  }

  Device& card;
  uint64_t to, from, size;
  Place to_place, from_place;
};

// The host waits no longer than the runtime promises: a copy from pageable memory is only staged when the call returns.
cudaError_t enqueue_copy(const char* name, void* to, const void* from, size_t size, cudaMemcpyKind kind,
                         cudaStream_t handle, bool synchronous) {
  return runtime_call(name, [&](Device& card) {
    const size_t stream = card.any_stream(handle);
    if (size == 0) return;
    const Copy copy(card, to, from, size);
    copy.check(kind);
    if (card.is_capturing(handle) && (copy.from_place == Place::kPageable || copy.to_place == Place::kPageable)) {
      fail("capture rule broken: a copy of pageable memory cannot be captured");
    }
    Scheduler& scheduler = card.scheduler;
    std::vector<std::byte> staged;
    if (copy.from_place == Place::kPageable) {
      if (synchronous) scheduler.synchronise(scheduler.position(stream));
      if (!settings().dry)
        staged.assign(static_cast<const std::byte*>(from), static_cast<const std::byte*>(from) + size);
    }
    // Only a command that is carried out once has staged bytes to give away.
    card.submit(handle, [&scheduler, name, copy, kept = std::move(staged)](size_t on) mutable {
      const WorkId work = scheduler.enqueue(on, name, [copy, bytes = std::exchange(kept, {})] { copy.run(bytes); });
      if (copy.from_place == Place::kPinned) scheduler.watch_source(work, {copy.from, copy.from + copy.size});
    });
    const bool involves_pinned = copy.from_place == Place::kPinned || copy.to_place == Place::kPinned;
    if (copy.to_place == Place::kPageable || (synchronous && involves_pinned))
      scheduler.synchronise(scheduler.position(stream));
  });
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, size_t size) { return allocate(__func__, Origin::kDevice, pointer, size); }
cudaError_t cudaMallocHost(void** pointer, size_t size) { return allocate(__func__, Origin::kPinned, pointer, size); }
cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned) {
  return allocate(__func__, Origin::kPinned, pointer, size);
}
cudaError_t cudaFree(void* pointer) { return release(__func__, Origin::kDevice, pointer); }
cudaError_t cudaFreeHost(void* pointer) { return release(__func__, Origin::kPinned, pointer); }
cudaError_t cudaHostUnregister(void* pointer) { return release(__func__, Origin::kRegistered, pointer); }

cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned) {
  return runtime_call(__func__, [&](Device& card) {
    if (pointer == nullptr || size == 0) return cudaErrorInvalidValue;
    if (card.memory.overlaps(address_of(pointer), size)) return cudaErrorHostMemoryAlreadyRegistered;
    if (is_refused(card.memory, Origin::kRegistered, size)) return cudaErrorMemoryAllocation;
    card.memory.allocate(Origin::kRegistered, size, address_of(pointer));
    return cudaSuccess;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call(__func__, [&](Device& card) {
    *total = settings().card.memory;
    *free = *total - card.memory.device_bytes();
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  return enqueue_copy(__func__, to, from, size, kind, nullptr, true);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  return enqueue_copy(__func__, to, from, size, kind, stream, false);
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t size, cudaStream_t stream) {
  return runtime_call(__func__, [&](Device& card) {
    if (size == 0) return;
    const uint64_t address = address_of(pointer);
    card.memory.require(address, size, "write");
    card.enqueue(stream, "cudaMemsetAsync", [&card, address, value, size] {
      std::byte* data = card.memory.write(address, size, "write");
      if (!settings().dry)
        card.scheduler.write_pinned({address, address + size}, [&] { std::memset(data, value, size); });
    });
  });
}

cudaError_t cudaMemset(void* pointer, int value, size_t size) { return cudaMemsetAsync(pointer, value, size, nullptr); }
