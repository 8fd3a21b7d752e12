#include "base/spelling.hpp"

#include <algorithm>
#include <cctype>

namespace snug {
namespace {

// Insertions, deletions, replacements and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

std::optional<std::string> nearest_word(std::string_view word, const std::vector<std::string>& candidates) {
  constexpr size_t kLongestWord = 64;
  const std::string typed = lower_case(std::string(word.substr(0, kLongestWord)));
  std::optional<std::string> nearest;
  size_t least = std::string::npos;
  for (const std::string& candidate : candidates) {
    const std::string known = lower_case(candidate);
    const size_t distance = edit_distance(typed, known);
    const bool is_part = std::min(typed.size(), known.size()) >= 3 &&
                         (typed.find(known) != std::string::npos || known.find(typed) != std::string::npos);
    if ((is_part || distance <= (known.size() + 2) / 3) && distance < least) {
      nearest = candidate;
      least = distance;
    }
  }
  return nearest;
}

}  // namespace snug
