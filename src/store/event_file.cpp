// The TFRecord format: each record is a protobuf Event, with a checksummed length before it and a checksum after it.
#include "store/event_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <string>

namespace snug {
namespace {

static_assert(std::endian::native == std::endian::little);

// Field numbers of TensorBoard's event.proto and summary.proto.
enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
constexpr int kSummaryValue = 1, kValueTag = 1, kValueNumber = 2, kSessionStatus = 1, kSessionStarts = 1;
constexpr int kValueTensor = 8, kValueMetadata = 9, kPluginData = 1, kPluginName = 1;
constexpr int kTensorType = 1, kTensorStrings = 8, kString = 7;  // of tensor.proto and types.proto

enum class Wire { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

template <class Number>
std::string raw(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string field(int number, Wire wire, const std::string& bytes) {
  return varint(number << 3 | static_cast<int>(wire)) + (wire == Wire::delimited ? varint(bytes.size()) : "") + bytes;
}

std::string masked_crc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82f63b78 : 0);
  }
  return raw(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string record(double time, int64_t step, EventField kind, const std::string& content) {
  const std::string event = field(kWallTime, Wire::fixed64, raw(time)) + field(kStep, Wire::varint, varint(step)) +
                            field(kind, Wire::delimited, content);
  const std::string length = raw<uint64_t>(event.size());
  return length + masked_crc32c(length) + event + masked_crc32c(event);
}

// TensorBoard reads files in the order of their names, so the time in a new name is later than any in the folder, also
// within one second or on a node whose clock is behind.
fs::path next_path(const fs::path& folder, double now) {
  constexpr std::string_view kEventsPrefix = "events.out.tfevents.";
  auto time = static_cast<uint64_t>(now);
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kEventsPrefix)) continue;
    time = std::max<uint64_t>(time, std::strtoull(name.c_str() + kEventsPrefix.size(), nullptr, 10) + 1);
  }
  return folder / fmt::format("{}{:010}.snug", kEventsPrefix, time);
}

}  // namespace

double EventFile::wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

EventFile::EventFile(const fs::path& folder, int64_t first_step, double (*clock)())
    : clock_(clock), file_(next_path(folder, clock())) {
  // TensorBoard treats every session start after the first as a restart, so the first file needs a session start too.
  file_.write(record(clock_(), first_step, kFileVersion, "brain.Event:2") +
              record(clock_(), first_step, kSessionLog, field(kSessionStatus, Wire::varint, varint(kSessionStarts))));
}

void EventFile::add(int64_t step, std::string_view tag, double value) {
  const std::string scalar = field(kValueTag, Wire::delimited, std::string(tag)) +
                             field(kValueNumber, Wire::fixed32, raw(static_cast<float>(value)));
  file_.write(record(clock_(), step, kSummary, field(kSummaryValue, Wire::delimited, scalar)));
}

void EventFile::add_text(int64_t step, std::string_view tag, std::string_view text) {
  // Lines that are indented are code to Markdown.
  std::string indented = "    ";
  for (const char letter : text) indented += letter == '\n' || letter == '\r' ? "\n    " : std::string(1, letter);
  const std::string tensor =
      field(kTensorType, Wire::varint, varint(kString)) + field(kTensorStrings, Wire::delimited, indented);
  const std::string metadata = field(kPluginData, Wire::delimited, field(kPluginName, Wire::delimited, "text"));
  const std::string value = field(kValueTag, Wire::delimited, std::string(tag)) +
                            field(kValueTensor, Wire::delimited, tensor) +
                            field(kValueMetadata, Wire::delimited, metadata);
  file_.write(record(clock_(), step, kSummary, field(kSummaryValue, Wire::delimited, value)));
}

}  // namespace snug
