// A template is untrusted code, so the memory and the work of each rendering are counted and limited here.
#pragma once

#include <cstdint>
#include <memory_resource>
#include <utility>

#include "base/error.hpp"
#include "base/units.hpp"

namespace snug::jinja {

// docs/dev/chat-templates.md states these.
inline constexpr int64_t kMostSourceBytes = 256 * kKiB;
inline constexpr int kMostNesting = 100;  // of blocks and brackets in the source

struct Limits {
  int64_t steps = 50'000'000;
  int64_t memory_bytes = 512 * kMiB;
  int64_t output_bytes = 64 * kMiB;
  int depth = 400;  // of expressions, blocks, macro calls and values together
};

// A scope guard that counts one level of recursion.
class Level {
 public:
  Level(int& depth, int most) : depth_(depth) {
    if (depth_ >= most) bad_input("it is nested deeper than the limit of {} levels", most);
    ++depth_;
  }
  Level(Level&&) = delete;
  ~Level() { --depth_; }

 private:
  int& depth_;
};

// Nothing is freed before the arena is, so values need no owners and may refer to each other.
class Arena final : public std::pmr::memory_resource {
 public:
  explicit Arena(const Limits& limits = {}) : limits_(limits) {}

  const Limits& limits() const { return limits_; }

  void spend(size_t steps) {
    steps_ += steps;
    if (std::cmp_greater(steps_, limits_.steps)) bad_input("it takes more than the limit of {} steps", limits_.steps);
  }
  void spend_on_bytes(size_t bytes) { spend(1 + bytes / 16); }

  Level descend() {
    spend(1);
    return {depth_, limits_.depth};
  }

  // The object's destructor never runs, so it must own only arena memory.
  template <class Object>
  Object* keep(Object object) {
    return new (allocate(sizeof(Object), alignof(Object))) Object(std::move(object));
  }

 private:
  void* do_allocate(size_t bytes, size_t alignment) override {
    if (bytes > limits_.memory_bytes - bytes_) {
      bad_input("it needs more than the limit of {} bytes of memory", limits_.memory_bytes);
    }
    bytes_ += bytes;
    return memory_.allocate(bytes, alignment);
  }
  void do_deallocate(void*, size_t, size_t) override {}
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  Limits limits_;
  std::pmr::monotonic_buffer_resource memory_{16 * kKiB};
  size_t steps_ = 0, bytes_ = 0;
  int depth_ = 0;
};

}  // namespace snug::jinja
