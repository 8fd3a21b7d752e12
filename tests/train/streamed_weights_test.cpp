#include "weights/streamed_weights.hpp"

#include <gtest/gtest.h>

#include "tests/support/errors.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug::test {
namespace {

// More than one piece of direct I/O. Whole numbers up to 255 are exact in every float type.
constexpr int64_t kElements = UncachedReader::kPieceBytes / 2 + 1001;
float value_at(int64_t at) { return static_cast<float>(at % 251 + 1); }

// A tensor that starts at an odd byte and ends with its file.
StoredWeight write_tensor(const fs::path& path, const std::string& dtype) {
  std::string content = "odd";
  for (int64_t at = 0; at < kElements; ++at) {
    const auto bits = std::bit_cast<uint32_t>(value_at(at));
    const uint32_t stored = dtype == "F32" ? bits : dtype == "BF16" ? bits >> 16 : (bits >> 13) - ((127 - 15) << 10);
    content.append(reinterpret_cast<const char*>(&stored), dtype == "F32" ? 4 : 2);
  }
  write_file(path, content);
  return {{"w", dtype, {kElements}, kElements, std::make_shared<const InputFile>(path), 3}, std::nullopt};
}

StreamedWeights weights_of(const StoredWeight& stored) {
  return StreamedWeights({[](const Parameter&, int64_t, std::span<float>) { FAIL() << "it has a file to read"; },
                          [&stored](const Parameter&) { return &stored; }});
}

template <class T>
void expect_values(StreamedWeights& weights, bool is_shared) {
  constexpr int64_t kFirst = 5;
  std::vector<T> values(kElements - kFirst + 2);
  weights.read({}, kFirst, kDTypeOf<T>, std::as_writable_bytes(std::span(values).subspan(1, values.size() - 2)),
               is_shared);
  for (int64_t at = 0; at < std::ssize(values); ++at) {
    const float expected = at == 0 || at + 1 == std::ssize(values) ? 0 : value_at(kFirst + at - 1);
    if constexpr (std::is_same_v<T, float>) {
      ASSERT_EQ(values[at], expected) << at;
    } else {
      ASSERT_EQ(to_float(values[at]), expected) << at;
    }
  }
}

TEST(StreamedWeights, ConvertsEveryStoredTypeAtAnyOffset) {
  const TempFolder folder;
  for (const char* dtype : {"F32", "F16", "BF16"}) {
    SCOPED_TRACE(dtype);
    const StoredWeight stored = write_tensor(folder / "weights", dtype);
    // The open file is the one to read, whatever takes its name.
    fs::remove(folder / "weights");
    write_file(folder / "weights", std::string(2 * kElements, '\0'));
    StreamedWeights weights = weights_of(stored);
    for (const bool is_shared : {false, true}) {
      expect_values<float>(weights, is_shared);
      expect_values<Bf16>(weights, is_shared);
    }
  }
}

TEST(StreamedWeights, FailsOnAFileThatWasCutShort) {
  const TempFolder folder;
  const StoredWeight stored = write_tensor(folder / "weights", "BF16");
  fs::resize_file(folder / "weights", 5000);
  std::vector<std::byte> to(2 * kElements);
  EXPECT_RUN_FAILED(weights_of(stored).read({}, 0, DType::bf16, to, false), "was changed while the run was reading it");
}

}  // namespace
}  // namespace snug::test
