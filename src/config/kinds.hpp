// The kinds of value that an option can take. Each has a Type and three functions:
//   parse     the value, or nothing if what was given is of another type or out of range
//   describe  what it accepts, to follow "must be"
//   print     a value as TOML
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/files.hpp"

namespace snug {

// A raw value from the config or the command line, before its option parses it.
struct Given {
  using Scalar = std::variant<std::monostate, bool, int64_t, double, std::string>;

  Scalar scalar;                     // empty for a list, a table or a date
  std::vector<Scalar> list;          // the items of a list
  std::optional<std::string> typed;  // what followed the = of a --set
  std::optional<std::map<std::string, Scalar>> table;
  fs::path folder;  // what a relative path starts from

  // A TOML string, or whatever was typed after --set: there, 123 can be the name of a folder.
  std::optional<std::string> text() const;
};

// A value that may be a name, such as a hub id, or a path on disk.
struct Location {
  std::string name;  // as given
  fs::path path;     // the name taken as a path
};

// One of the two is above 0.
struct Interval {
  int64_t steps = 0, seconds = 0;
};

namespace kind {

std::string quote(std::string_view text);
std::string join_with_or(const std::vector<std::string>& words);

struct Boolean {
  using Type = bool;
  std::optional<Type> parse(const Given& given) const;
  std::string describe() const { return "true or false"; }
  std::string print(Type value) const { return value ? "true" : "false"; }
};

struct Integer {
  using Type = int64_t;
  static constexpr int64_t kNoMax = std::numeric_limits<int64_t>::max();
  int64_t min;
  int64_t max = kNoMax;
  int64_t multiple = 1;

  std::optional<Type> parse(const Given& given) const;
  std::string describe() const;
  std::string print(Type value) const { return std::to_string(value); }
};

// Finite, also as an fp32 number. An integer will do.
struct Real {
  using Type = double;
  static constexpr double kNoMax = std::numeric_limits<float>::max();
  double min;
  double max = kNoMax;
  bool excludes_min = false;
  bool excludes_max = false;

  std::optional<Type> parse(const Given& given) const;
  std::string describe() const;
  std::string print(Type value) const;
};

struct RealPair {
  using Type = std::array<double, 2>;
  Real each;

  std::optional<Type> parse(const Given& given) const;
  std::string describe() const { return "a list of two values, each " + each.describe(); }
  std::string print(Type value) const { return "[" + each.print(value[0]) + ", " + each.print(value[1]) + "]"; }
};

struct Reals {
  using Type = std::vector<double>;
  Real each;

  std::optional<Type> parse(const Given& given) const;
  std::string describe() const { return "a list of values, each " + each.describe(); }
  std::string print(const Type& value) const;
};

struct Table {
  using Type = std::map<std::string, std::string>;
  std::optional<Type> parse(const Given& given) const;
  std::string describe() const { return R"(a table of names, such as { prompt = "question", completion = "answer" })"; }
  std::string print(const Type& value) const;
};

// A positive number of bytes. The unit is required: "8" is more likely gigabytes than bytes.
struct Bytes {
  using Type = int64_t;
  std::optional<Type> parse(const Given& given) const;
  std::string describe() const { return R"(a size with its unit, such as "7GiB" or "500MB")"; }
  std::string print(Type value) const;
};

// A positive number of seconds, written as "90s", "30m" or "1d3h50m".
struct Duration {
  using Type = int64_t;
  std::optional<Type> parse(const Given& given) const;
  std::string describe() const { return R"(a time with its units, such as "30m" or "3h50m")"; }
  std::string print(Type value) const;
};

struct StepsOrDuration {
  using Type = Interval;
  std::optional<Type> parse(const Given& given) const;
  std::string describe() const { return "a number of steps, or " + Duration{}.describe(); }
  std::string print(Type value) const {
    return value.steps > 0 ? std::to_string(value.steps) : Duration{}.print(value.seconds);
  }
};

// A leading ~/ is the home folder.
struct Path {
  using Type = fs::path;
  std::optional<Type> parse(const Given& given) const;
  std::string describe() const { return "a path"; }
  std::string print(const Type& value) const { return quote(value.string()); }
};

// A URI, such as hf://datasets/OWNER/NAME, is not resolved as a path.
struct Paths {
  using Type = std::vector<fs::path>;
  std::optional<Type> parse(const Given& given) const;
  std::string describe() const { return "a file, folder or glob, or a list of them"; }
  std::string print(const Type& value) const;
};

struct Name {
  using Type = std::string;
  const char* description;
  std::optional<Type> parse(const Given& given) const { return given.text(); }
  std::string describe() const { return description; }
  std::string print(const Type& value) const { return quote(value); }
};

struct Names {
  using Type = std::vector<std::string>;
  std::optional<Type> parse(const Given& given) const;
  std::string describe() const { return "a name, or a list of names"; }
  std::string print(const Type& value) const;
};

// The list may be empty, and so may a text.
struct Texts : Names {
  std::optional<Type> parse(const Given& given) const;
  std::string describe() const { return "a text, or a list of texts"; }
};

struct Place {
  using Type = Location;
  const char* description;
  std::optional<Type> parse(const Given& given) const;
  std::string describe() const { return description; }
  std::string print(const Type& value) const;
};

template <class Enum>
class Choice {
 public:
  using Type = Enum;
  Choice(std::initializer_list<std::pair<std::string_view, Enum>> choices) : choices_(choices) {}

  std::optional<Type> parse(const Given& given) const {
    for (const auto& [name, value] : choices_) {
      if (given.text() == name) return value;
    }
    return std::nullopt;
  }
  std::string describe() const {
    std::vector<std::string> names;
    names.reserve(choices_.size());
    for (const auto& choice : choices_) names.push_back(quote(choice.first));
    return join_with_or(names);
  }
  std::string print(Type chosen) const {
    for (const auto& [name, value] : choices_) {
      if (value == chosen) return quote(name);
    }
    return {};
  }

 private:
  std::vector<std::pair<std::string_view, Enum>> choices_;
};

// Makes a kind optional: there is no value if the option is left out or, with `takes_auto`, given as "auto".
template <class Kind>
struct Maybe {
  using Type = std::optional<typename Kind::Type>;
  Kind kind;
  bool takes_auto;

  std::optional<Type> parse(const Given& given) const {
    if (takes_auto && given.text() == "auto") return std::make_optional<Type>();
    Type value = kind.parse(given);
    return value ? std::make_optional<Type>(std::move(value)) : std::nullopt;
  }
  std::string describe() const { return (takes_auto ? R"("auto" or )" : "") + kind.describe(); }
  std::string print(const Type& value) const { return value ? kind.print(*value) : takes_auto ? quote("auto") : ""; }
};

}  // namespace kind
}  // namespace snug
