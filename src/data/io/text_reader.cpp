#include "data/io/text_reader.hpp"

namespace snug {

TextReader::TextReader(const fs::path& path, int64_t piece_bytes)
    : bytes_(path),
      piece_bytes_(piece_bytes),
      head_(bytes_.read(TextDecoder::kHeadBytes)),
      decoder_(path.string(), head_) {}

bool TextReader::append_to(std::string& text) {
  if (has_ended_) return false;
  std::string piece = head_.substr(0, piece_bytes_);
  head_.erase(0, piece.size());
  piece += bytes_.read(piece_bytes_ - std::ssize(piece));
  has_ended_ = std::ssize(piece) < piece_bytes_;
  const size_t before = text.size();
  decoder_.decode(piece, has_ended_, text);
  return !has_ended_ || text.size() > before;
}

}  // namespace snug
