#include "report/growing_file.hpp"

#include <fstream>

namespace snug {

void GrowingFile::read(const std::function<void(const std::string&)>& take, const std::function<void()>& forget) {
  std::ifstream file;
  if (fs::is_regular_file(path_)) file.open(path_, std::ios::binary);  // to open a FIFO could take forever
  std::string line;
  const auto next_line = [&] { return std::getline(file, line) && !file.eof(); };

  if (offset_ > 0 && !(file.seekg(offset_ - std::ssize(last_line_) - 1) && next_line() && line == last_line_)) {
    forget();
    offset_ = 0;
    file.clear();
    file.seekg(0);
  }
  while (next_line()) {
    take(line);
    offset_ += std::ssize(line) + 1;
    last_line_.swap(line);
  }
}

}  // namespace snug
