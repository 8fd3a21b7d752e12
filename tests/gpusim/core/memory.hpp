// Device and pinned allocations, with a record of which bytes were written and which the running work has touched.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

namespace gpusim {

// Device addresses are mapped nowhere in the process, so host code that follows one crashes as it would on a card.
constexpr uint64_t kDeviceBase = 0x2000'0000'0000;
constexpr uint64_t kDeviceEnd = 0x4000'0000'0000;
constexpr bool is_device_address(uint64_t address) { return address >= kDeviceBase && address < kDeviceEnd; }

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

struct Range {
  uint64_t begin;
  uint64_t end;
};

struct Footprint {
  std::vector<Range> reads;
  std::vector<Range> writes;
};

// Zeroed address space that costs memory only where it is touched.
class Mapping {
 public:
  explicit Mapping(uint64_t size);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  uint64_t size_;
};

// The state of 64 aligned bytes, a bit for each.
struct Line {
  static constexpr uint64_t kBytes = 64;

  uint64_t written;
  uint64_t block;  // the serial number of the last block that came here
  uint64_t block_reads, block_writes;
  uint64_t earlier_reads, earlier_writes;  // by the launch's other blocks
};

enum class Origin { kDevice, kVariable, kPinned, kRegistered };

struct Allocation {
  Allocation(Origin kind, uint64_t address, uint64_t bytes);

  bool on_host() const { return origin == Origin::kPinned || origin == Origin::kRegistered; }
  bool holds(uint64_t address, uint64_t bytes) const { return bytes <= size && address - base <= size - bytes; }
  std::byte* at(uint64_t address) const { return data + (address - base); }
  Line& line(uint64_t address) const {
    return reinterpret_cast<Line*>(lines.data())[address / Line::kBytes - base / Line::kBytes];
  }

  Origin origin;
  uint64_t size;
  Mapping storage;
  Mapping lines;
  uint64_t base;
  std::byte* data;
};

class Memory {
 public:
  // `address` is that of host memory to register.
  uint64_t allocate(Origin origin, uint64_t size, uint64_t address = 0);
  void release(Origin origin, uint64_t address);

  const Allocation* find(uint64_t address) const;
  bool overlaps(uint64_t address, uint64_t size) const;
  // The allocation that holds the whole range, or a fault that calls the access `what`.
  const Allocation& require(uint64_t address, uint64_t size, std::string_view what) const;

  // Accesses by copies and library calls. Each is checked and joins the footprint. A dry run has no device bytes.
  const std::byte* read(uint64_t address, uint64_t size, std::string_view what);
  std::byte* write(uint64_t address, uint64_t size, std::string_view what);
  // These two leave bytes that count as never written, where the source's do, or everywhere.
  void copy_on_device(uint64_t to, uint64_t from, uint64_t size);
  void clobber(uint64_t address, uint64_t size, std::string_view what);

  // What the work that is running has touched so far.
  Footprint& footprint() { return footprint_; }

  uint64_t device_bytes() const { return device_.now; }
  uint64_t pinned_bytes() const { return pinned_.now; }
  bool has_room_on_device(uint64_t size) const;
  uint64_t peak_device_bytes() const { return device_.peak; }
  uint64_t peak_pinned_bytes() const { return pinned_.peak; }

 private:
  struct Usage {
    uint64_t now = 0;
    uint64_t peak = 0;
  };

  std::map<uint64_t, std::unique_ptr<Allocation>> by_address_;
  uint64_t next_address_ = kDeviceBase;
  Usage device_;
  Usage pinned_;
  Footprint footprint_;
};

// Appends a range, or extends the last one.
void append(std::vector<Range>& ranges, uint64_t begin, uint64_t end);

[[noreturn]] void fail_unwritten(const Allocation& allocation, uint64_t address, std::string_view what);

}  // namespace gpusim
