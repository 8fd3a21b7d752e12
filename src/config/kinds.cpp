#include "config/kinds.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "base/units.hpp"

namespace snug {

std::optional<std::string> Given::text() const {
  const auto* const string = std::get_if<std::string>(&scalar);
  return string != nullptr ? *string : typed;
}

namespace kind {

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    const bool is_control = static_cast<unsigned char>(letter) < ' ' || letter == '\x7f';
    quoted += is_control ? fmt::format("\\u{:04x}", static_cast<int>(letter)) : std::string(1, letter);
  }
  return quoted + '"';
}

std::string join_with_or(const std::vector<std::string>& words) {
  if (words.size() == 1) return words.front();
  return fmt::format("{} or {}", fmt::join(words.begin(), words.end() - 1, ", "), words.back());
}

std::optional<bool> Boolean::parse(const Given& given) const {
  const bool* const value = std::get_if<bool>(&given.scalar);
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

std::optional<int64_t> Integer::parse(const Given& given) const {
  const int64_t* const value = std::get_if<int64_t>(&given.scalar);
  if (value == nullptr || *value < min || *value > max || *value % multiple != 0) return std::nullopt;
  return *value;
}

std::string Integer::describe() const {
  const std::string noun = multiple == 1 ? "an integer" : fmt::format("a multiple of {}", multiple);
  if (max == kNoMax) return fmt::format("{} of at least {}", noun, min);
  return fmt::format("{} from {} to {}", noun, min, format_count(max));
}

std::optional<double> Real::parse(const Given& given) const {
  double value = std::numeric_limits<double>::quiet_NaN();
  if (const auto* const real = std::get_if<double>(&given.scalar)) value = *real;
  if (const auto* const integer = std::get_if<int64_t>(&given.scalar)) value = static_cast<double>(*integer);
  const bool in_range = (excludes_min ? value > min : value >= min) && (excludes_max ? value < max : value <= max);
  return in_range ? std::optional(value) : std::nullopt;
}

std::string Real::describe() const {
  const std::string lower = fmt::format("{} {}", excludes_min ? "above" : "of at least", min);
  if (max == kNoMax) return "a finite number " + lower + ", within the range of fp32";
  return fmt::format("a number {} and {} {}", lower, excludes_max ? "below" : "at most", max);
}

std::string Real::print(double value) const {
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::optional<RealPair::Type> RealPair::parse(const Given& given) const {
  const std::optional<Reals::Type> values = Reals{each}.parse(given);
  if (!values || values->size() != 2) return std::nullopt;
  return Type{values->front(), values->back()};
}

std::optional<Reals::Type> Reals::parse(const Given& given) const {
  Type values;
  for (const Given::Scalar& item : given.list) {
    const std::optional<double> value = each.parse({.scalar = item});
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values.empty() ? std::nullopt : std::optional(values);
}

std::string Reals::print(const Type& value) const {
  std::vector<std::string> items;
  for (const double item : value) items.push_back(each.print(item));
  return items.empty() ? "" : fmt::format("[{}]", fmt::join(items, ", "));
}

std::optional<Table::Type> Table::parse(const Given& given) const {
  if (!given.table) return std::nullopt;
  Type table;
  for (const auto& [key, item] : *given.table) {
    const auto* const text = std::get_if<std::string>(&item);
    const bool is_bare = !key.empty() && key.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos;
    if (text == nullptr || !is_bare) return std::nullopt;
    table[key] = *text;
  }
  return table;
}

std::string Table::print(const Type& value) const {
  std::vector<std::string> items;
  for (const auto& [key, text] : value) items.push_back(fmt::format("{} = {}", key, quote(text)));
  return items.empty() ? "" : fmt::format("{{ {} }}", fmt::join(items, ", "));
}

std::optional<int64_t> Bytes::parse(const Given& given) const {
  const std::optional<int64_t> bytes = parse_bytes(given.text().value_or(""));
  return bytes > 0 ? bytes : std::nullopt;
}

std::string Bytes::print(int64_t value) const {
  if (value % kGiB == 0) return fmt::format("\"{}GiB\"", value / kGiB);
  if (value % kMiB == 0) return fmt::format("\"{}MiB\"", value / kMiB);
  return fmt::format("\"{}B\"", value);
}

std::optional<fs::path> Path::parse(const Given& given) const {
  const std::string text = given.text().value_or("");
  if (text.empty() || text.find('\0') != std::string::npos) return std::nullopt;
  const char* const home = std::getenv("HOME");
  if (text.starts_with("~/") && home != nullptr) return home + text.substr(1);
  return given.folder / text;
}

std::optional<Paths::Type> Paths::parse(const Given& given) const {
  std::vector<Given> items;
  items.reserve(given.list.size());
  for (const Given::Scalar& item : given.list) items.push_back({.scalar = item, .folder = given.folder});
  if (items.empty()) items.push_back(given);
  Type paths;
  for (const Given& item : items) {
    std::optional<fs::path> path = Path{}.parse(item);
    if (!path) return std::nullopt;
    const std::string text = item.text().value_or("");
    paths.push_back(text.starts_with("hf://") ? fs::path(text) : std::move(*path));
  }
  return paths;
}

std::string Paths::print(const Type& value) const {
  std::vector<std::string> items;
  for (const fs::path& path : value) items.push_back(Path{}.print(path));
  return items.size() > 1 ? fmt::format("[{}]", fmt::join(items, ", ")) : items.empty() ? "" : items.front();
}

std::optional<Names::Type> Names::parse(const Given& given) const {
  Type names;
  for (const Given::Scalar& item : given.list) names.push_back(Given{.scalar = item}.text().value_or(""));
  if (names.empty()) names.push_back(given.text().value_or(""));
  return std::find(names.begin(), names.end(), "") == names.end() ? std::optional(names) : std::nullopt;
}

std::optional<Texts::Type> Texts::parse(const Given& given) const {
  if (!std::holds_alternative<std::monostate>(given.scalar))
    return given.text() ? std::optional(Type{*given.text()}) : std::nullopt;
  Type texts;
  for (const Given::Scalar& item : given.list) {
    const auto* text = std::get_if<std::string>(&item);
    if (text == nullptr) return std::nullopt;
    texts.push_back(*text);
  }
  return given.table ? std::nullopt : std::optional(texts);
}

std::string Names::print(const Type& value) const {
  std::vector<std::string> items(value.size());
  std::transform(value.begin(), value.end(), items.begin(), quote);
  return items.empty() ? "" : fmt::format("[{}]", fmt::join(items, ", "));
}

std::optional<Location> Place::parse(const Given& given) const {
  const std::optional<fs::path> path = Path{}.parse(given);
  if (!path) return std::nullopt;
  return Location{given.text().value_or(""), *path};
}

std::string Place::print(const Type& value) const {
  std::error_code unreadable;
  return quote(fs::exists(value.path, unreadable) ? value.path.string() : value.name);
}

constexpr std::pair<char, int64_t> kTimeUnits[] = {{'d', 86400}, {'h', 3600}, {'m', 60}, {'s', 1}};

std::optional<int64_t> Duration::parse(const Given& given) const {
  constexpr size_t kMostDigits = 9;
  constexpr int64_t kTooLong = int64_t{1'000'000'000} * 86400;  // would be printed with more digits
  std::string text = given.text().value_or("");
  std::erase(text, ' ');
  int64_t seconds = 0;
  for (const auto& [letter, unit] : kTimeUnits) {
    const size_t digits = text.find_first_not_of("0123456789");
    if (digits == 0 || digits > kMostDigits || text[digits] != letter) continue;
    seconds += std::stoll(text) * unit;
    text.erase(0, digits + 1);
  }
  return text.empty() && seconds > 0 && seconds < kTooLong ? std::optional(seconds) : std::nullopt;
}

std::string Duration::print(int64_t value) const {
  std::string text;
  for (const auto& [letter, unit] : kTimeUnits) {
    if (value >= unit) text += fmt::format("{}{}", value / unit, letter);
    value %= unit;
  }
  return quote(text);
}

std::optional<Interval> StepsOrDuration::parse(const Given& given) const {
  if (const std::optional<int64_t> steps = Integer{1}.parse(given)) return Interval{.steps = *steps};
  if (const std::optional<int64_t> seconds = Duration{}.parse(given)) return Interval{.seconds = *seconds};
  return std::nullopt;
}

}  // namespace kind
}  // namespace snug
