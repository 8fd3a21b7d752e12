// Jinja, as `transformers` runs it for chat templates. docs/dev/chat-templates.md says what it has.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/chat/jinja/value.hpp"

namespace snug::jinja {

struct Tree;

struct Span {
  size_t begin = 0, end = 0;  // in bytes

  size_t size() const { return end - begin; }
};

struct Rendering {
  std::string text;
  // Indexed by label: the output of the last loop iteration over the value with that label, if it wrote anything. Loops
  // nested in such an iteration are not recorded, nor are loops whose output goes to a variable or to a macro's caller.
  std::vector<Span> spans;

  Span span_of(size_t label) const { return label < spans.size() ? spans[label] : Span(); }
};

// Threads may share one. What it cannot parse or run is bad input, with a message such as "line 3: it divides by zero".
class Template {
 public:
  explicit Template(std::string_view source);

  // `variables` alternates names and values.
  Rendering render(Arena& arena, Values variables) const;

 private:
  std::shared_ptr<const Tree> tree_;
};

}  // namespace snug::jinja
