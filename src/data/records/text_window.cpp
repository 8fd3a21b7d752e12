#include "data/records/text_window.hpp"

#include <algorithm>
#include <utility>

#include "data/records/limits.hpp"

namespace snug {

TextWindow::TextWindow(const fs::path& path, int64_t piece_bytes) : name_(path.string()), reader_(path, piece_bytes) {}

void TextWindow::take(size_t bytes) {
  const std::string_view gone = text().substr(0, bytes);
  line_ += std::count(gone.begin(), gone.end(), '\n');
  taken_ += gone.size();
}

bool TextWindow::grow_to(size_t bytes) {
  while (text().size() < bytes && !reaches_end_) {
    buffer_.erase(0, std::exchange(taken_, 0));
    reaches_end_ = !reader_.append_to(buffer_);
  }
  return text().size() >= bytes;
}

bool TextWindow::grow() {
  if (std::ssize(text()) > kLongestRecord) return false;
  grow_to(std::min<size_t>(2 * text().size(), kLongestRecord) + 1);
  return true;
}

}  // namespace snug
