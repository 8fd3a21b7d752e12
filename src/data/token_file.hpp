#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/files.hpp"
#include "data/checked_file.hpp"

namespace snug {

// Ids of 2 or 4 bytes each, in a file.
struct TokenArray {
  std::shared_ptr<const CheckedFile> file;
  int64_t count = 0;
  int64_t width = 2;
  int64_t skipped = 0;  // the index of the first id in the file

  // Fails the run if these ids have changed since the file was opened.
  void read(int64_t first, std::span<int32_t> ids) const;
};

// Takes the next ids of a stream.
using TokenSink = std::function<void(std::span<const int32_t>)>;

// Opens an llm.c shard (uint16 or uint32) or a nanoGPT file (bare uint16), after checking its size and every id.
TokenArray open_token_file(const fs::path& path, int64_t vocab);

constexpr int64_t id_width(int64_t vocab) { return vocab <= 1 << 16 ? 2 : 4; }

// Writes ids of 2 or 4 bytes through a buffer.
class IdWriter {
 public:
  IdWriter(fs::path path, int64_t width) : file_(std::move(path)), width_(width) {}

  void write(std::span<const int32_t> ids);
  // The file, with all ids so far in it.
  OutputFile& flushed();

 private:
  OutputFile file_;
  int64_t width_;
  std::vector<int32_t> waiting_;
};

// Writes llm.c shards: NAME.bin, or NAME_000000.bin and so on if one is not enough. They have temporary names until
// finish(), so that a failed command leaves no partial output.
class ShardWriter {
 public:
  ShardWriter(fs::path path, int64_t vocab, int64_t tokens_per_shard = INT32_MAX);
  ShardWriter(ShardWriter&&) = delete;
  ~ShardWriter();

  void write(std::span<const int32_t> ids);
  std::vector<fs::path> finish();

 private:
  fs::path numbered(size_t index) const;
  void open_shard();
  void close_shard();

  fs::path path_;
  int64_t width_, tokens_per_shard_;
  std::vector<fs::path> drafts_;
  std::optional<IdWriter> shard_;
  int64_t tokens_in_shard_ = 0;
};

}  // namespace snug
