// File I/O that throws an Error naming the file. A failed read is bad input; a failed write fails the run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace snug {

namespace fs = std::filesystem;

// A regular file, open for reading. Threads may share one.
class InputFile {
 public:
  explicit InputFile(fs::path path);
  InputFile(InputFile&& other) noexcept;
  InputFile& operator=(InputFile&&) = delete;
  ~InputFile();

  const fs::path& path() const { return path_; }
  int64_t size() const { return size_; }
  int descriptor() const { return descriptor_; }

  // Reads exactly `bytes` bytes.
  void read(int64_t offset, void* destination, int64_t bytes) const;
  // Reads fewer than `most` bytes only where the file ends.
  std::string read_up_to(int64_t offset, int64_t most) const;
  // Fails the run if the file has been written to since it was opened.
  void require_unchanged() const;

 private:
  fs::path path_;
  int descriptor_;
  int64_t size_ = 0;
  int64_t written_at_ = 0;
};

// A file that is created or emptied. Its content is safe on disk only once finish() has returned.
class OutputFile {
 public:
  explicit OutputFile(fs::path path);
  OutputFile(OutputFile&&) = delete;
  ~OutputFile();

  void write(const void* source, int64_t bytes);
  void write(std::string_view text) { write(text.data(), static_cast<int64_t>(text.size())); }
  void finish();

 private:
  [[noreturn]] void fail() const;

  fs::path path_;
  int descriptor_;
};

// Like fs::exists, but true for a dangling link too, so that reading it fails and says why.
bool is_there(const fs::path& path);
void write_file(const fs::path& path, std::string_view content);
// Makes a folder and its parents. Failure is bad input.
void make_folder(const fs::path& path);
// The path itself if it exists, and else the nearest folder above it that does.
fs::path nearest_existing(const fs::path& path);
// Waits until a file's content, or a folder's list of names, is on disk.
void sync_to_disk(const fs::path& path);

}  // namespace snug
