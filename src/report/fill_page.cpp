#include "report/fill_page.hpp"

#include "base/json.hpp"

namespace snug {

std::string fill_page(std::string_view source, const nlohmann::ordered_json& data) {
  // Without a "<", no text can end the script element that holds it, or open a comment there.
  std::string safe;
  for (const char letter : data.dump(-1, ' ', true, Json::error_handler_t::replace)) {
    safe += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  }
  constexpr std::string_view kMark = "{{data}}";
  return std::string(source).replace(source.find(kMark), kMark.size(), safe);
}

}  // namespace snug
