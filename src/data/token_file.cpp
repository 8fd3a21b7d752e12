#include "data/token_file.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#include "base/error.hpp"
#include "base/file_type.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

struct Layout {
  int64_t offset, count, width;
};

struct ShardFormat {
  int32_t magic, version;
  int64_t width;
};
constexpr ShardFormat kShardFormats[] = {{20240520, 1, 2}, {20240801, 7, 4}};
constexpr int64_t kShardHeaderBytes = 1024;

Layout shard_layout(const InputFile& file, const ShardFormat& format, int32_t version, int64_t count) {
  const std::string name = file.path().string();
  if (file.size() < kShardHeaderBytes) {
    bad_input("{} is cut short: it has {} bytes, and its header alone takes 1,024. Write or copy it again.", name,
              file.size());
  }
  if (version != format.version) {
    bad_input("{} is an llm.c shard of version {}, and snug reads version {}. Write it again with a current llm.c.",
              name, version, format.version);
  }
  const int64_t found = file.size() - kShardHeaderBytes;
  if (found != count * format.width) {
    const int64_t other_width = format.width == 2 ? 4 : 2;
    const char* const fault = found == count * other_width   ? "has tokens of the wrong width"
                              : found < count * format.width ? "is cut short"
                                                             : "is too long";
    bad_input("{} {}: its header promises {} tokens of {} bytes each, and {} bytes follow it. Write or copy it again.",
              name, fault, format_count(count), format.width, format_count(found));
  }
  return {kShardHeaderBytes, count, format.width};
}

// A headerless file has no magic number, and with a large vocab almost any bytes are valid ids. So its start is checked
// for the likely mistakes.
Layout bare_layout(const InputFile& file) {
  const std::string name = file.path().string();
  if (const auto type = recognize(file)) bad_input("{} is not a token file but {}. {}", name, type->name, type->cure);

  constexpr size_t kEnoughToTell = 64;
  const std::string head = file.read_up_to(0, 64 * kKiB);
  const auto is_text = [](char byte) { return (byte >= ' ' && byte <= '~') || (byte >= '\t' && byte <= '\r'); };
  if (head.size() >= kEnoughToTell && std::all_of(head.begin(), head.end(), is_text)) {
    bad_input("{} holds text, but a name that ends in .bin means tokens. Rename it.", name);
  }
  std::vector<uint16_t> ids(head.size() / 2);
  file.read(0, ids.data(), 2 * std::ssize(ids));
  std::array<uint16_t, 2> largest = {};
  for (size_t at = 0; at < ids.size(); ++at) largest[at % 2] = std::max(largest[at % 2], ids[at]);
  constexpr uint16_t kLargestUpperHalf = 4;  // of an id below 327,680
  if (file.size() % 4 == 0 && ids.size() >= kEnoughToTell && largest[1] <= kLargestUpperHalf &&
      largest[0] > 4 * kLargestUpperHalf) {
    bad_input(
        "{} has tokens of the wrong width: read as {} uint16 values, every second one is about zero, as in uint32 or "
        "int64 data. Write it as uint16, or as an llm.c shard, which can hold uint32.",
        name, format_count(file.size() / 2));
  }
  if (file.size() % 2 != 0) {
    bad_input("{} is cut short or is no token file: it has {} bytes, and a token takes 2.", name,
              format_count(file.size()));
  }
  return {0, file.size() / 2, 2};
}

Layout find_layout(const InputFile& file) {
  if (file.size() == 0) bad_input("{} is empty: it has 0 tokens. Write or copy it again.", file.path().string());
  std::array<int32_t, 3> header = {};  // magic, version, tokens
  file.read(0, header.data(), std::min<int64_t>(sizeof(header), file.size()));
  for (const ShardFormat& format : kShardFormats) {
    if (header[0] == format.magic) return shard_layout(file, format, header[1], header[2]);
  }
  return bare_layout(file);
}

template <class Id>
void check_ids(std::string_view piece, int64_t first, const fs::path& path, const Layout& layout, int64_t vocab) {
  constexpr size_t kAtOnce = 4096;
  std::array<Id, kAtOnce> ids = {};
  for (size_t offset = 0; offset < piece.size(); offset += sizeof ids, first += kAtOnce) {
    std::memcpy(ids.data(), piece.data() + offset, std::min(sizeof ids, piece.size() - offset));
    // The fixed count lets the compiler vectorise this. Ids left over from the previous iteration were already checked.
    Id largest = 0;
    for (const Id id : ids) largest = std::max(largest, id);
    if (largest < vocab) continue;
    const auto wrong = std::find_if(ids.begin(), ids.end(), [&](Id id) { return id >= vocab; });
    bad_input(
        "{}: the token at position {} of {} has the id {}, but the model's vocab has only {} ids. Tokenize the data "
        "with the model's tokenizer, or raise model.vocab.",
        path.string(), first + (wrong - ids.begin()), layout.count, *wrong, vocab);
  }
}

}  // namespace

void TokenArray::read(int64_t first, std::span<int32_t> ids) const {
  const int64_t offset = (skipped + first) * width, bytes = std::ssize(ids) * width;
  if (width == 4) return file->read(offset, ids.data(), bytes);
  std::vector<uint16_t> ids16(ids.size());
  file->read(offset, ids16.data(), bytes);
  std::copy(ids16.begin(), ids16.end(), ids.begin());
}

TokenArray open_token_file(const fs::path& path, int64_t vocab) {
  InputFile file(path);
  const Layout layout = find_layout(file);
  const auto inspect = [&](int64_t offset, std::string_view piece) {
    (layout.width == 2 ? check_ids<uint16_t> : check_ids<uint32_t>)(piece, offset / layout.width, path, layout, vocab);
  };
  return {std::make_shared<CheckedFile>(std::move(file), layout.offset, layout.count * layout.width,
                                        "Put the file back as it was, and run the same command.", inspect),
          layout.count, layout.width};
}

void IdWriter::write(std::span<const int32_t> ids) {
  waiting_.insert(waiting_.end(), ids.begin(), ids.end());
  if (std::ssize(waiting_) >= 64 * kKiB) flushed();
}

OutputFile& IdWriter::flushed() {
  const int64_t bytes = std::ssize(waiting_) * width_;
  if (width_ == 4) {
    file_.write(waiting_.data(), bytes);
  } else {
    file_.write(std::vector<uint16_t>(waiting_.begin(), waiting_.end()).data(), bytes);
  }
  waiting_.clear();
  return file_;
}

ShardWriter::ShardWriter(fs::path path, int64_t vocab, int64_t tokens_per_shard)
    : path_(std::move(path)), width_(id_width(vocab)), tokens_per_shard_(tokens_per_shard) {
  std::error_code ignored;
  if (!path_.has_filename() || (fs::exists(path_, ignored) && !fs::is_regular_file(path_, ignored))) {
    bad_input("cannot write tokens to \"{}\": it is no file. Give a name such as tokens.bin.", path_.string());
  }
  // A glob would take old shards along with the new ones. llm.c's training shards count from 1.
  for (const fs::path& old : {numbered(0), numbered(1)}) {
    if (!fs::exists(old, ignored)) continue;
    bad_input("{} is there already. Remove it and the shards that follow it, or choose another name.", old.string());
  }
  if (path_.has_parent_path()) make_folder(path_.parent_path());
  open_shard();
}

ShardWriter::~ShardWriter() {
  std::error_code ignored;
  for (const fs::path& draft : drafts_) fs::remove(draft, ignored);
}

fs::path ShardWriter::numbered(size_t index) const {
  return path_.parent_path() / fmt::format("{}_{:06}{}", path_.stem().string(), index, path_.extension().string());
}

void ShardWriter::open_shard() {
  drafts_.push_back(path_.parent_path() / fmt::format(".{}.part", numbered(drafts_.size()).filename().string()));
  shard_.emplace(drafts_.back(), width_).flushed().write(std::string(kShardHeaderBytes, '\0'));
  tokens_in_shard_ = 0;
}

void ShardWriter::close_shard() {
  shard_.value().flushed().finish();
  const ShardFormat& format = kShardFormats[width_ == 2 ? 0 : 1];
  const std::array header = {format.magic, format.version, static_cast<int32_t>(tokens_in_shard_)};
  std::fstream file(drafts_.back(), std::ios::in | std::ios::out | std::ios::binary);
  file.write(reinterpret_cast<const char*>(header.data()), sizeof(header));
  file.close();
  if (!file) run_failed("cannot write the header of {}.", drafts_.back().string());
  sync_to_disk(drafts_.back());
}

void ShardWriter::write(std::span<const int32_t> ids) {
  while (!ids.empty()) {
    if (tokens_in_shard_ == tokens_per_shard_) {
      close_shard();
      open_shard();
    }
    const int64_t count = std::min<int64_t>(std::ssize(ids), tokens_per_shard_ - tokens_in_shard_);
    shard_.value().write(ids.first(count));
    tokens_in_shard_ += count;
    ids = ids.subspan(count);
  }
}

std::vector<fs::path> ShardWriter::finish() {
  close_shard();
  std::vector<fs::path> paths;
  std::error_code error;
  for (const fs::path& draft : drafts_) {
    paths.push_back(drafts_.size() == 1 ? path_ : numbered(paths.size()));
    fs::rename(draft, paths.back(), error);
    if (error) run_failed("cannot write {}: {}.", paths.back().string(), error.message());
  }
  if (paths.size() > 1) fs::remove(path_, error);  // what an earlier command wrote under this name
  return paths;
}

}  // namespace snug
