// The input: a file of data, which is text or JSONL in any encoding.
#include <algorithm>

#include "data/dataset.hpp"
#include "data/io/text_reader.hpp"
#include "tests/fuzz/target.hpp"

namespace snug::fuzz {
namespace {

std::optional<std::string> read_in_pieces(const fs::path& path, int64_t piece_bytes) {
  std::string text;
  const bool is_text = passes([&] {
    for (TextReader reader(path, piece_bytes); reader.append_to(text);) continue;
  });
  return is_text ? std::optional(text) : std::nullopt;
}

// As Windows saves it: with a byte order mark and CRLF.
std::string to_utf16(std::string_view text, bool is_big_endian) {
  std::u16string units = u"\ufeff";
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    require(bytes > 0 && code != 0, "decoded text is UTF-8 without a NUL");
    if (code == '\n') units += u'\r';
    if (code > 0xffff) units += static_cast<char16_t>(0xd7c0 + (code >> 10));
    units += static_cast<char16_t>(code > 0xffff ? 0xdc00 + (code & 0x3ff) : code);
    text.remove_prefix(bytes);
  }
  std::string file;
  for (const char16_t unit : units) {
    for (const int shift : {is_big_endian ? 8 : 0, is_big_endian ? 0 : 8}) file += static_cast<char>(unit >> shift);
  }
  return file;
}

void require_lossless(const std::string& text, const Tokenizer& tokenizer) {
  std::string decoded;
  for (const int32_t id : tokenizer.encode(text)) decoded += tokenizer.bytes_of(id);
  require(decoded == text, "a byte-level tokenizer loses nothing");
}

void serve_an_epoch(const Batches& batches, int64_t vocab) {
  const Batch epoch = batches.batch({0, batches.sequences()});
  const std::vector<int32_t>&tokens = epoch.at(kTokens), &targets = epoch.at(snug::kTargets);
  const auto is_id = [&](int32_t id) { return id >= 0 && id < vocab; };
  const auto is_target = [&](int32_t id) { return id == kNoTarget || is_id(id); };
  require(std::all_of(tokens.begin(), tokens.end(), is_id) && std::all_of(targets.begin(), targets.end(), is_target),
          "a batch has only ids of the vocab");
}

}  // namespace

void fuzz_text(std::string_view input, const Folder& folder) {
  refuse_compressed(input);
  static const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer("tests/fixtures/chat/chatml");
  // With no extension, the content decides what kind of data it is.
  const fs::path path = folder.write(input.starts_with('[') ? "data.jsonl" : "data", input);
  const std::optional<std::string> text = read_in_pieces(path, kMiB);
  require(read_in_pieces(path, 1 + std::ssize(input) / 8) == text, "the size of the pieces changes nothing");
  if (text) {
    const fs::path wide = folder.write("wide", to_utf16(*text, input.size() % 2 == 0));
    require(read_in_pieces(wide, kMiB) == text, "UTF-16 gives the same text");
    require_lossless(*text, *tokenizer);
  }

  static Config config;
  config.data.train = {path};
  config.data.seq_len = 24;
  config.data.long_rows = LongRows::cut;
  config.data.chat_template = {"chatml"};
  config.data.val_fraction = input.ends_with('\n') ? std::optional(0.5) : std::nullopt;
  const Dataset dataset = load_dataset(config, tokenizer.get(), tokenizer->vocab(), 1, Parts::both);
  for (const std::optional<Batches>& batches : {dataset.train, dataset.val}) {
    if (batches) serve_an_epoch(*batches, tokenizer->vocab());
  }
}

}  // namespace snug::fuzz
