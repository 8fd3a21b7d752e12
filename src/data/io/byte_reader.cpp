#include "data/io/byte_reader.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace snug {

constexpr int64_t kStepBytes = 128 * kKiB;

ByteReader::ByteReader(const fs::path& path, const DecompressionLimits& limits)
    : file_(path), limits_(limits), compression_(compression_of(file_.read_up_to(0, 6))) {
  if (compression_) decompressor_ = make_decompressor(*compression_, limits.window_bits);
}

std::string ByteReader::read(int64_t most) {
  if (!compression_) {
    std::string bytes = file_.read_up_to(offset_, most);
    offset_ += std::ssize(bytes);
    return bytes;
  }
  std::string bytes = decompress(most);
  // If the ratio looks too high, decompress the whole file now to check the limit. That takes a second or two, whereas
  // the caller would tokenize for minutes before reaching the limit.
  const bool is_suspect = produced_ > limits_.free_bytes / 256 + limits_.ratio * offset_;
  if (is_suspect && !std::exchange(has_looked_ahead_, true)) {
    for (ByteReader ahead(file_.path(), limits_); ahead.compression_ && !ahead.has_ended_;)
      ahead.decompress(kStepBytes);
  }
  return bytes;
}

std::string ByteReader::decompress(int64_t most) {
  std::string bytes;
  while (std::ssize(bytes) < most && !has_ended_) {
    const int64_t room = std::min(kStepBytes, most - std::ssize(bytes));
    bytes.resize(bytes.size() + room);
    std::span<char> output = std::span(bytes).last(room);
    while (!output.empty() && !has_ended_) step(output);
    bytes.resize(bytes.size() - output.size());
  }
  return bytes;
}

void ByteReader::step(std::span<char>& output) {
  if (input_taken_ == input_.size()) {
    input_ = file_.read_up_to(offset_, kStepBytes);
    input_taken_ = 0;
  }
  std::string_view input = std::string_view(input_).substr(input_taken_);
  const size_t offered = input.size(), room = output.size();
  const std::optional<std::string> fault = decompressor_->step(input, output);
  input_taken_ += offered - input.size();
  offset_ += static_cast<int64_t>(offered - input.size());
  produced_ += static_cast<int64_t>(room - output.size());

  const std::string& name = file_.path().native();
  if (fault) {
    bad_input("{}: the {} data is damaged near byte {} ({}). Fetch or compress the file again.", name,
              name_of(*compression_), format_count(offset_), *fault);
  }
  if (produced_ > limits_.most_from(offset_)) {
    bad_input(
        "{}: its first {} decompress to {}, and the limit is {} plus {} times the compressed size. If this is really "
        "your data, unpack it first.",
        name, format_bytes(offset_), format_bytes(produced_), format_bytes(limits_.free_bytes), limits_.ratio);
  }
  has_ended_ = offered == 0 && output.size() == room;
  if (has_ended_ && !decompressor_->is_complete()) {
    bad_input("{} is cut short: it ends at byte {}, in the middle of its {} data. Fetch or compress the file again.",
              name, format_count(offset_), name_of(*compression_));
  }
}

}  // namespace snug
