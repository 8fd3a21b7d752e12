#include "data/token_cache.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <random>

#include "base/cache_folder.hpp"
#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/log.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

// Increase it whenever the same key would give different ids.
constexpr int kVersion = 2;
constexpr std::string_view kAdvice = "This is snug's cache of tokens. Set SNUG_CACHE to move it.";

uint64_t fingerprint_with_size(const InputFile& file, uint64_t before) {
  const int64_t bytes = file.size();
  return fingerprint(&bytes, sizeof(bytes), fingerprint_of_file(file, before));
}

// An entry holds the ids, followed by their hash seeded with the key.
std::optional<TokenArray> open_entry(const fs::path& path, uint64_t key, int64_t width) {
  if (access(path.c_str(), R_OK) != 0) return std::nullopt;
  InputFile file(path);
  uint64_t stored = 0, found = key;
  const int64_t bytes = file.size() - static_cast<int64_t>(sizeof(stored));
  if (bytes < 0) return std::nullopt;
  file.read(bytes, &stored, sizeof(stored));
  static_assert(CheckedFile::kPieceBytes == kMiB, "this gives what fingerprint_with_size gives");
  const auto ids = std::make_shared<CheckedFile>(
      std::move(file), 0, bytes, "This is snug's cache of tokens: the same command makes it again.",
      [&](int64_t, std::string_view piece) { found = fingerprint(piece.data(), std::ssize(piece), found); });
  if (stored != fingerprint(&bytes, sizeof(bytes), found)) return std::nullopt;
  return TokenArray{ids, bytes / width, width};
}

// A file lock, which the kernel releases if the process is killed.
class Lock {
 public:
  explicit Lock(const fs::path& path) : descriptor_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) return;
    while (!(is_held_ = flock(descriptor_, LOCK_EX) == 0) && errno == EINTR) continue;
  }
  Lock(Lock&&) = delete;
  ~Lock() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  // False on a file system without locks.
  bool is_held() const { return is_held_; }

 private:
  int descriptor_;
  bool is_held_ = false;
};

template <class Action>
void with_advice(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    throw Error(error.status(), fmt::format("{} {}", error.what(), kAdvice));
  }
}

void write_entry(const fs::path& path, uint64_t key, int64_t width,
                 const std::function<void(const TokenSink&)>& produce) {
  std::optional<IdWriter> writer;
  with_advice([&] { writer.emplace(path, width); });
  produce([&](std::span<const int32_t> ids) { with_advice([&] { writer.value().write(ids); }); });
  with_advice([&] {
    OutputFile& file = writer.value().flushed();
    const uint64_t check = fingerprint_with_size(InputFile(path), key);
    file.write(&check, sizeof(check));
    file.finish();
  });
}

std::string stem_of(uint64_t key, int64_t width) {
  return (cache_folder() / "tokens" / fmt::format("v{}-{}-u{}", kVersion, format_fingerprint(key), 8 * width)).string();
}

}  // namespace

std::optional<TokenArray> find_cached_tokens(uint64_t key, int64_t vocab) {
  return open_entry(stem_of(key, id_width(vocab)) + ".ids", key, id_width(vocab));
}

TokenArray cached_tokens(uint64_t key, int64_t vocab, const std::function<void(const TokenSink&)>& produce) {
  const int64_t width = id_width(vocab);
  const std::string stem = stem_of(key, width);
  const fs::path path = stem + ".ids";
  if (std::optional<TokenArray> tokens = open_entry(path, key, width)) return *tokens;

  with_advice([&] { make_folder(path.parent_path()); });
  const Lock lock(stem + ".lock");
  if (std::optional<TokenArray> tokens = open_entry(path, key, width)) return *tokens;
  std::error_code error;
  if (fs::exists(path, error)) log::warn("the cached tokens in {} are damaged, and are made again.", path.string());

  // With the lock held, the temporary name is fixed, so that a killed process's leftover file is overwritten.
  const fs::path draft = lock.is_held() ? stem + ".part" : fmt::format("{}.{:x}.part", stem, std::random_device()());
  try {
    write_entry(draft, key, width, produce);
    fs::rename(draft, path, error);
    if (error) run_failed("cannot write {}: {}. {}", path.string(), error.message(), kAdvice);
    if (std::optional<TokenArray> tokens = open_entry(path, key, width)) return *tokens;
    run_failed("{} was changed or removed as soon as it was written. {}", path.string(), kAdvice);
  } catch (...) {
    fs::remove(draft, error);
    throw;
  }
}

uint64_t ContentKey::read() const {
  uint64_t value = before_;
  for (const fs::path& path : files_) value = fingerprint_with_size(InputFile(path), value);
  return value;
}

void ContentKey::require_unchanged() const {
  if (read() == value_) return;
  bad_input("{}{} changed while it was tokenized. Run the command again once it is written.", files_.front().string(),
            files_.size() > 1 ? " or a file after it" : "");
}

}  // namespace snug
