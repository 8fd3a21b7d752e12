#include "gpusim/core/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "gpusim/core/fault.hpp"
#include "gpusim/core/numbers.hpp"
#include "gpusim/core/settings.hpp"

namespace gpusim {
namespace {

// Allocations lie far apart, so that an overrun lands in none, and are aligned no better than cudaMalloc promises.
constexpr uint64_t kGap = 16 << 20;
constexpr uint64_t kAlignment = 256;
constexpr int kNanByte = 0xff;

// Calls visit(the line's address, the bits of the range in it) for each line of a range.
template <class Visit>
void for_each_line(uint64_t address, uint64_t size, Visit visit) {
  for (const uint64_t end = address + size; address < end;) {
    const uint64_t offset = address % Line::kBytes;
    const uint64_t bytes = std::min(Line::kBytes - offset, end - address);
    visit(address - offset, ~0ULL >> (Line::kBytes - bytes) << offset);
    address += bytes;
  }
}

bool tracks_writes(const Allocation& allocation) { return !allocation.on_host() && !settings().dry; }

uint64_t storage_bytes(Origin origin, uint64_t size) {
  return origin == Origin::kPinned || (origin != Origin::kRegistered && !settings().dry) ? size : 0;
}

}  // namespace

Mapping::Mapping(uint64_t size) : size_(size) {
  if (size == 0) return;
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) fail("this machine refuses {} bytes of address space", size);
  data_ = static_cast<std::byte*>(data);
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

Allocation::Allocation(Origin kind, uint64_t address, uint64_t bytes)
    : origin(kind),
      size(bytes),
      storage(storage_bytes(kind, bytes)),
      lines(settings().dry ? 0 : (bytes / Line::kBytes + 2) * sizeof(Line)),
      base(kind == Origin::kPinned ? address_of(storage.data()) : address),
      data(on_host() ? reinterpret_cast<std::byte*>(base) : storage.data()) {}

uint64_t Memory::allocate(Origin origin, uint64_t size, uint64_t address) {
  if (origin == Origin::kDevice && size > settings().card.memory - device_.now) {
    fail("allocation past the card's memory: {} bytes asked for, {} of {} in use", size, device_.now,
         settings().card.memory);
  }
  if (origin == Origin::kDevice || origin == Origin::kVariable) {
    address = next_address_ + kGap + kAlignment;
    next_address_ = round_up(address + size, kGap);
  }
  auto allocation = std::make_unique<Allocation>(origin, address, size);
  if (origin != Origin::kVariable) {
    Usage& usage = allocation->on_host() ? pinned_ : device_;
    usage.now += size;
    usage.peak = std::max(usage.peak, usage.now);
  }
  const uint64_t base = allocation->base;
  by_address_[base] = std::move(allocation);
  return base;
}

bool Memory::has_room_on_device(uint64_t size) const {
  return device_.now + settings().withheld_bytes + size <= settings().card.memory;
}

void Memory::release(Origin origin, uint64_t address) {
  const auto found = by_address_.find(address);
  if (found == by_address_.end() || found->second->origin != origin) {
    fail("{:#x} is not the start of a live allocation of this kind", address);
  }
  (found->second->on_host() ? pinned_ : device_).now -= found->second->size;
  by_address_.erase(found);
}

const Allocation* Memory::find(uint64_t address) const {
  const auto after = by_address_.upper_bound(address);
  if (after == by_address_.begin()) return nullptr;
  const Allocation* allocation = std::prev(after)->second.get();
  return allocation->holds(address, 1) ? allocation : nullptr;
}

bool Memory::overlaps(uint64_t address, uint64_t size) const {
  return find(address) != nullptr || by_address_.lower_bound(address) != by_address_.lower_bound(address + size);
}

const Allocation& Memory::require(uint64_t address, uint64_t size, std::string_view what) const {
  if (const Allocation* allocation = find(address); allocation != nullptr && allocation->holds(address, size)) {
    return *allocation;
  }
  for (const auto& [base, near] : by_address_) {
    if (address + kGap / 2 >= base && address < base + near->size + (near->on_host() ? 0 : kGap / 2)) {
      fail("out of bounds: {} of {} bytes at offset {} of an allocation of {} bytes", what, size,
           static_cast<int64_t>(address - base), near->size);
    }
  }
  fail("out of bounds: {} of {} bytes at {:#x}, which is in no live device or pinned allocation", what, size, address);
}

const std::byte* Memory::read(uint64_t address, uint64_t size, std::string_view what) {
  const Allocation& allocation = require(address, size, what);
  append(footprint_.reads, address, address + size);
  if (tracks_writes(allocation) && settings().check_unwritten) {
    for_each_line(address, size, [&](uint64_t line, uint64_t bits) {
      const uint64_t missing = bits & ~allocation.line(line).written;
      if (missing != 0) fail_unwritten(allocation, line + std::countr_zero(missing), what);
    });
  }
  return allocation.data == nullptr ? nullptr : allocation.at(address);
}

std::byte* Memory::write(uint64_t address, uint64_t size, std::string_view what) {
  const Allocation& allocation = require(address, size, what);
  append(footprint_.writes, address, address + size);
  if (tracks_writes(allocation)) {
    for_each_line(address, size, [&](uint64_t line, uint64_t bits) { allocation.line(line).written |= bits; });
  }
  return allocation.data == nullptr ? nullptr : allocation.at(address);
}

void Memory::copy_on_device(uint64_t to, uint64_t from, uint64_t size) {
  const Allocation& source = require(from, size, "read");
  const Allocation& target = require(to, size, "write");
  append(footprint_.reads, from, from + size);
  std::byte* data = write(to, size, "write");
  if (data == nullptr) return;
  std::memcpy(data, source.at(from), size);
  for_each_line(from, size, [&](uint64_t line, uint64_t bits) {
    for (uint64_t missing = bits & ~source.line(line).written; missing != 0; missing &= missing - 1) {
      const uint64_t address = line + std::countr_zero(missing) - from + to;
      target.line(address).written &= ~(1ULL << address % Line::kBytes);
    }
  });
}

void Memory::clobber(uint64_t address, uint64_t size, std::string_view what) {
  const Allocation& allocation = require(address, size, what);
  append(footprint_.writes, address, address + size);
  if (!tracks_writes(allocation)) return;
  for_each_line(address, size, [&](uint64_t line, uint64_t bits) {
    uint64_t& written = allocation.line(line).written;
    if ((written & bits) == 0) return;
    written &= ~bits;
    std::memset(allocation.at(line + std::countr_zero(bits)), kNanByte, std::popcount(bits));
  });
}

void append(std::vector<Range>& ranges, uint64_t begin, uint64_t end) {
  if (!ranges.empty() && ranges.back().end == begin) {
    ranges.back().end = end;
  } else {
    ranges.push_back({begin, end});
  }
}

void fail_unwritten(const Allocation& allocation, uint64_t address, std::string_view what) {
  throw Fault{fmt::format("global memory never written: {} at offset {} of an allocation of {} bytes", what,
                          address - allocation.base, allocation.size),
              address};
}

}  // namespace gpusim
