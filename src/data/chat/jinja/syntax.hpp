// A parsed template.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "data/chat/jinja/builtins.hpp"
#include "data/chat/jinja/operators.hpp"

namespace snug::jinja {

// The comments list each node's `parts`. A part in brackets may be null.
enum class Syntax : uint8_t {
  constant,     // its `value`
  variable,     // its `name`
  collection,   // the items; `value` has the kind
  attribute,    // the object, whose attribute is `name`
  item,         // the object, the key
  slice,        // the object, [start], [stop], [step]
  call,         // what is called, the arguments
  filter,       // what is filtered, the arguments
  test,         // what is tested, the arguments
  keyword,      // the value of the argument or [the default] of the parameter `name`
  spread_list,  // the arguments after `*`
  spread_dict,  // the arguments after `**`
  binary,       // left and right of `op`
  comparison,   // the first operand, then for each other a `binary` that holds only it
  negation,     // the operand of `not`
  both,         // the operands of `and`
  either,       // the operands of `or`
  conditional,  // the condition, the value if it holds, [the value if not]

  block,       // the statements
  scope,       // a block whose variables end with it
  print,       // the expression
  branch,      // a condition and a block, for `if` and each `elif`; then the block of `else` if there is one
  loop,        // the target, the items, [the condition], the block, [the block of `else`]
  assignment,  // the target, the value
  capture,     // a block, whose text is this expression's value
  macro,       // the block, then a `keyword` for each parameter
  loop_break,
  loop_continue,
};

struct Node {
  Syntax syntax;
  int line;
  std::vector<const Node*> parts;
  std::string name;
  Value value;
  Operator op = Operator::add;
  Function function = nullptr;  // of a filter or a test; null if snug lacks it
};

// The nodes never move, since they point to each other.
struct Tree {
  std::deque<Node> nodes;
  const Node* root = nullptr;
};

}  // namespace snug::jinja
