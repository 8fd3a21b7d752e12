#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>

#include "base/error.hpp"
#include "ops/tensor.hpp"

namespace snug {

// The buffers of Space::files. They hold nothing: each read asks the files for the tensors in them.
class WeightFiles {
 public:
  // Gives all of a span's bytes, in its dtype.
  using Reader = std::function<void(std::span<std::byte> to)>;

  // It replaces an earlier reader of the same span.
  void attach(const Span& span, Reader reader) { tensors_[span.buffer][span.offset] = {span.bytes, std::move(reader)}; }

  // Reads a whole buffer. The padding between its tensors is zero. After a failure it gives NaN, so that the step is
  // not finite and changes nothing, and the run can still be saved.
  void read(const Span& buffer, std::byte* to) {
    try {
      if (!failure_) return read_tensors(buffer, to);
    } catch (const Error& error) {
      failure_ = error.what();
    }
    std::fill_n(to, buffer.bytes, kPoison);
  }

  const std::optional<std::string>& failure() const { return failure_; }

 private:
  struct Attached {
    int64_t bytes;
    Reader reader;
  };

  void read_tensors(const Span& buffer, std::byte* to) {
    int64_t done = 0;
    for (const auto& [offset, tensor] : tensors_[buffer.buffer]) {
      std::fill(to + done, to + offset, std::byte{0});
      tensor.reader({to + offset, static_cast<size_t>(tensor.bytes)});
      done = offset + tensor.bytes;
    }
    std::fill(to + done, to + buffer.bytes, std::byte{0});
  }

  std::optional<std::string> failure_;
  std::map<int32_t, std::map<int64_t, Attached>> tensors_;  // by buffer and offset
};

}  // namespace snug
