#include "store/hub_cache.hpp"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <random>
#include <system_error>
#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/progress_bar.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

constexpr std::string_view kMoveCache = "HF_HOME or HF_HUB_CACHE puts the cache elsewhere.";
constexpr int64_t kLargeFile = 16 * kMiB, kLargestRead = 256 * kMiB;

void check_written(const fs::path& path, const std::error_code& error) {
  if (error) run_failed("cannot write {}: {}. {}", path.string(), error.message(), kMoveCache);
}

void make_parent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  check_written(path.parent_path(), error);
}

std::optional<int64_t> size_on_disk(const fs::path& path) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  return error ? std::nullopt : std::optional(size);
}

fs::path partial_path(const fs::path& blob) { return blob.string() + ".incomplete"; }

// A file that is made if need be, and otherwise keeps its content.
class SharedFile {
 public:
  explicit SharedFile(fs::path path) : path_(std::move(path)) {
    make_parent(path_);
    descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (descriptor_ < 0) fail();
  }
  SharedFile(SharedFile&&) = delete;
  ~SharedFile() { close(descriptor_); }

  // On a file system without locks this always succeeds. That only costs traffic: all processes write the same bytes to
  // the same offsets, and verify them.
  bool try_lock() const { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

  void write(int64_t offset, std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail();
      bytes.remove_prefix(count);
      offset += count;
    }
  }

  void sync() const {
    if (fsync(descriptor_) != 0) fail();
  }

 private:
  void fail() const { check_written(path_, {errno, std::generic_category()}); }

  fs::path path_;
  int descriptor_;
};

// Hashes with the same algorithm as file.hash: git's SHA-1 or SHA-256.
std::string hash_on_disk(const fs::path& path, const RemoteFile& file) {
  const InputFile input(path);
  const bool is_git_blob = file.hash.size() == kSha1Digits;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context || EVP_DigestInit_ex(context.get(), is_git_blob ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    run_failed("cannot verify {}: OpenSSL offers no {}.", file.name, is_git_blob ? "SHA-1" : "SHA-256");
  }
  const auto add = [&](const std::string& bytes) { EVP_DigestUpdate(context.get(), bytes.data(), bytes.size()); };
  if (is_git_blob) add(fmt::format("blob {}", input.size()) + '\0');
  ProgressBar bar("verifying " + file.name, input.size());
  for (int64_t offset = 0; offset < input.size(); offset += kMiB) {
    bar.show(offset);
    add(input.read_up_to(offset, kMiB));
  }
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned length = 0;
  EVP_DigestFinal_ex(context.get(), digest, &length);
  std::string hex;
  for (unsigned at = 0; at < length; ++at) hex += fmt::format("{:02x}", digest[at]);
  return hex;
}

void check_room(const fs::path& folder, const RemoteFile& file, int64_t bytes) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  // Some network file systems report a capacity of 0.
  if (error || space.capacity == 0 || space.available >= static_cast<uintmax_t>(bytes)) return;
  does_not_fit("downloading {} takes {} more, and the disk of {} has {} free. {}", file.name, format_bytes(bytes),
               folder.string(), format_bytes(static_cast<int64_t>(space.available)), kMoveCache);
}

std::string folder_name(std::string repository, RepositoryKind kind) {
  if (const size_t slash = repository.find('/'); slash != std::string::npos) repository.replace(slash, 1, "--");
  return (kind == RepositoryKind::dataset ? "datasets--" : "models--") + repository;
}

}  // namespace

HubCache::HubCache(const fs::path& root, const std::string& repository, RepositoryKind kind)
    : repository_(repository),
      kind_(kind),
      folder_(root / folder_name(repository, kind)),
      locks_(root / ".locks" / folder_name(repository, kind)) {}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  if (is_hex(revision, kSha1Digits)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  // A ref that was written by hand may end in a newline.
  const std::string commit = size_on_disk(ref) ? InputFile(ref).read_up_to(0, kSha1Digits) : "";
  return is_hex(commit, kSha1Digits) ? std::optional(commit) : std::nullopt;
}

void HubCache::remember_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit) write(fs::path("refs") / revision, commit, commit);
}

std::optional<std::string> HubCache::read(const fs::path& name) const {
  if (!size_on_disk(folder_ / name)) return std::nullopt;
  return InputFile(folder_ / name).read_up_to(0, kLargestRead);
}

void HubCache::write(const fs::path& name, const std::string& content, const std::string& commit) const {
  const fs::path path = folder_ / name;
  const fs::path draft = folder_ / fmt::format("ref.{:x}.incomplete", std::random_device()());
  try {
    make_parent(path);
    write_file(draft, content);
    std::error_code error;
    fs::rename(draft, path, error);
    check_written(path, error);
  } catch (const Error& error) {
    // The files are there, so a cache that is read-only still serves.
    log::warn("a run without a network will not find commit {} of {}: {}", commit, repository_, error.what());
    std::error_code ignored;
    fs::remove(draft, ignored);
  }
}

bool HubCache::has(const std::string& commit, const std::string& name) const {
  return size_on_disk(snapshot(commit) / name).has_value();
}

bool HubCache::is_known_absent(const std::string& commit, const std::string& name) const {
  return size_on_disk(folder_ / ".no_exist" / commit / name).has_value();
}

// The mark only saves a request, so a cache that is read-only does without.
void HubCache::remember_absent(const std::string& commit, const std::string& name) const {
  const fs::path mark = folder_ / ".no_exist" / commit / name;
  std::error_code ignored;
  fs::create_directories(mark.parent_path(), ignored);
  if (const int made = open(mark.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666); made >= 0) close(made);
}

void HubCache::download_blob(const RemoteFile& file, HubClient& client, const fs::path& blob) const {
  const fs::path partial = partial_path(blob);
  if (file.size >= kLargeFile) log::info("downloading {} of {}, {}", file.name, repository_, format_bytes(file.size));
  // A wrong hash is retried once, since the partial file of an earlier run may be the cause.
  for (const bool is_last_try : {false, true}) {
    {
      const SharedFile output(partial);
      const int64_t from = std::min(file.size, size_on_disk(partial).value_or(0));
      check_room(blob.parent_path(), file, file.size - from);
      ProgressBar bar(file.name, file.size);
      client.download(file, from, [&](int64_t offset, std::string_view bytes) {
        output.write(offset, bytes);
        bar.show(offset + std::ssize(bytes));
      });
      output.sync();
    }
    if (size_on_disk(blob) == file.size) return;
    const std::string hash = hash_on_disk(partial, file);
    std::error_code error;
    if (hash == file.hash) {
      fs::rename(partial, blob, error);
      if (size_on_disk(blob) != file.size) check_written(blob, error);
      return;
    }
    fs::remove(partial, error);
    if (is_last_try) {
      run_failed("{} of {} arrived damaged twice: its hash is {}, and should be {}. Check any proxy or mirror.",
                 file.name, repository_, hash, file.hash);
    }
    log::info("{} of {} has the wrong hash; downloading it again", file.name, repository_);
  }
}

void HubCache::require_obtainable(const RemoteFile& file, int64_t largest_file) const {
  if (file.size <= largest_file || size_on_disk(folder_ / "blobs" / file.hash) == file.size) return;
  const std::string choice =
      kind_ == RepositoryKind::dataset ? fmt::format(" '{}' --repo-type dataset", file.name) : "";
  bad_input(
      "{0} of {1} has {2:.1f} GB, and the Hub serves files over {3} GB only by its Xet protocol, which snug does not "
      "speak.\n  Run `hf download {1}{5} --revision {4}`, which fills the same cache, and then this command again.",
      file.name, repository_, static_cast<double>(file.size) / 1e9, largest_file / 1'000'000'000, file.commit, choice);
}

void HubCache::add(const RemoteFile& file, HubClient& client) const {
  const fs::path blob = folder_ / "blobs" / file.hash, link = snapshot(file.commit) / file.name;
  if (size_on_disk(link) == file.size) return;

  // `huggingface_hub` takes the same lock.
  const SharedFile lock(locks_ / (file.hash + ".lock"));
  for (ProgressBar bar(file.name + " (in another process)", file.size); !lock.try_lock();) {
    bar.show(size_on_disk(partial_path(blob)).value_or(0));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  if (size_on_disk(link) == file.size) return;
  if (size_on_disk(blob) != file.size) download_blob(file, client, blob);
  if (size_on_disk(link) == file.size) return;

  make_parent(link);
  std::error_code error;
  fs::remove(link, error);
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  if (!error || error == std::errc::file_exists) return;
  // A file system without links keeps the bytes in the snapshot.
  fs::rename(blob, link, error);
  check_written(link, error);
}

}  // namespace snug
