#include "data/io/decompressor.hpp"

#define ZLIB_CONST
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <new>

#include "base/units.hpp"

namespace snug {
namespace {

// zlib and liblzma name the fields of their streams alike.
template <class Stream, class Run>
auto run_on(Stream& stream, std::string_view& input, std::span<char>& output, const Run& run) {
  stream.next_in = reinterpret_cast<const uint8_t*>(input.data());
  stream.avail_in = input.size();
  stream.next_out = reinterpret_cast<uint8_t*>(output.data());
  stream.avail_out = output.size();
  const auto status = run();
  input.remove_prefix(input.size() - stream.avail_in);
  output = output.last(stream.avail_out);
  return status;
}

class Gzip : public Decompressor {
 public:
  Gzip() {
    constexpr int kWithGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kWithGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

  std::optional<std::string> step(std::string_view& input, std::span<char>& output) override {
    if (is_complete_) {
      // gzip itself allows zero padding after a member.
      input.remove_prefix(std::min(input.size(), input.find_first_not_of('\0')));
      if (input.empty()) return std::nullopt;
      inflateReset(&stream_);
    }
    const int status = run_on(stream_, input, output, [&] { return inflate(&stream_, Z_NO_FLUSH); });
    is_complete_ = status == Z_STREAM_END;
    if (is_complete_ || status == Z_OK || status == Z_BUF_ERROR) return std::nullopt;
    return stream_.msg != nullptr ? stream_.msg : zError(status);
  }

 private:
  z_stream stream_{};
};

class Zstd : public Decompressor {
 public:
  explicit Zstd(int window_bits) : context_(ZSTD_createDCtx()) {
    if (context_ == nullptr) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(context_, ZSTD_d_windowLogMax, window_bits);
  }
  ~Zstd() override { ZSTD_freeDCtx(context_); }

  std::optional<std::string> step(std::string_view& input, std::span<char>& output) override {
    if (is_complete_ && input.empty()) return std::nullopt;
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(context_, &to, &from);
    input.remove_prefix(from.pos);
    output = output.subspan(to.pos);
    is_complete_ = status == 0;
    if (ZSTD_isError(status) != 0) return ZSTD_getErrorName(status);
    return std::nullopt;
  }

 private:
  ZSTD_DCtx* context_;
};

class Xz : public Decompressor {
 public:
  explicit Xz(int window_bits) {
    const uint64_t most_memory = (uint64_t{1} << window_bits) + kMiB;
    if (lzma_stream_decoder(&stream_, most_memory, LZMA_CONCATENATED) != LZMA_OK) throw std::bad_alloc();
  }
  ~Xz() override { lzma_end(&stream_); }

  std::optional<std::string> step(std::string_view& input, std::span<char>& output) override {
    if (is_complete_) return std::nullopt;
    const lzma_action action = input.empty() ? LZMA_FINISH : LZMA_RUN;
    const lzma_ret status = run_on(stream_, input, output, [&] { return lzma_code(&stream_, action); });
    is_complete_ = status == LZMA_STREAM_END;
    if (is_complete_ || status == LZMA_OK || status == LZMA_BUF_ERROR) return std::nullopt;
    if (status == LZMA_MEMLIMIT_ERROR || status == LZMA_MEM_ERROR) return "its dictionary needs too much memory";
    return status == LZMA_OPTIONS_ERROR ? "it has options that liblzma lacks" : "corrupt data or a wrong checksum";
  }

 private:
  lzma_stream stream_{};
};

}  // namespace

std::string_view name_of(Compression compression) {
  constexpr std::string_view kNames[] = {"gzip", "zstd", "xz"};
  return kNames[static_cast<int>(compression)];
}

std::optional<Compression> compression_of(std::string_view head) {
  if (head.starts_with("\x1f\x8b")) return Compression::gzip;
  if (head.starts_with("\xfd\x37zXZ")) return Compression::xz;
  // pzstd opens its files with a skippable frame.
  const bool is_skippable = head.size() >= 4 && (head[0] & 0xf0) == 0x50 && head.substr(1, 3) == "\x2a\x4d\x18";
  if (head.starts_with("\x28\xb5\x2f\xfd") || is_skippable) return Compression::zstd;
  return std::nullopt;
}

std::unique_ptr<Decompressor> make_decompressor(Compression compression, int window_bits) {
  if (compression == Compression::gzip) return std::make_unique<Gzip>();
  if (compression == Compression::zstd) return std::make_unique<Zstd>(window_bits);
  return std::make_unique<Xz>(window_bits);
}

}  // namespace snug
