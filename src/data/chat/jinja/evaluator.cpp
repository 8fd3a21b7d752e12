#include "data/chat/jinja/parser.hpp"
#include "data/chat/jinja/printing.hpp"
#include "data/chat/jinja/strings.hpp"
#include "data/chat/jinja/template.hpp"

namespace snug::jinja {
namespace {

enum class Flow { onward, loop_break, loop_continue };

struct Macro {
  const Node& node;
  const Scope& scope;  // in which it was defined
};

// The loop's condition is evaluated lazily, item by item, since the body may change what the condition reads.
struct Loop {
  const Node& node;
  Scope& scope_of_condition;
  Values untried;
  Items passed;  // unused without a condition
  Values items;  // as far as they are known
  size_t index = 0;
};

// One iteration of a loop. If it has a label, its output is recorded in Rendering::spans.
struct Iteration {
  Value item;
  int32_t label = kNoLabel;
};

class Evaluator {
 public:
  explicit Evaluator(Arena& arena) : arena_(arena), text_(&arena) {}

  Rendering render(const Node& root, Values variables) {
    try {
      Scope& globals = new_scope(nullptr);
      globals.entries.assign(variables.begin(), variables.end());
      run(root, globals);
    } catch (const Error& error) {
      bad_input("line {}: {}", line_, error.what());
    }
    return {std::string(text_), std::move(spans_)};
  }

 private:
  Scope& new_scope(const Scope* outer) { return *arena_.keep(Scope{Items(&arena_), outer}); }

  // Statements

  Flow run(const Node& node, Scope& scope) {
    const Level level = arena_.descend();
    line_ = node.line;
    const auto& parts = node.parts;
    switch (node.syntax) {
      case Syntax::block:
        for (const Node* statement : parts) {
          if (const Flow flow = run(*statement, scope); flow != Flow::onward) return flow;
        }
        break;
      case Syntax::scope:
        return run(*parts[0], new_scope(&scope));
      case Syntax::branch:
        for (size_t at = 0; at + 1 < parts.size(); at += 2) {
          if (is_true(evaluate(*parts[at], scope))) return run(*parts[at + 1], scope);
        }
        return parts.size() % 2 == 1 ? run(*parts.back(), scope) : Flow::onward;
      case Syntax::loop:
        return run_loop(node, scope);
      case Syntax::loop_break:
        return Flow::loop_break;
      case Syntax::loop_continue:
        return Flow::loop_continue;
      case Syntax::assignment:
        assign(*parts[0], evaluate(*parts[1], scope), scope);
        break;
      case Syntax::macro:
        set_entry(arena_, scope.entries, string(node.name), view(Kind::macro, arena_.keep(Macro{node, scope})));
        break;
      default:
        print(to_text(arena_, evaluate(*parts[0], scope)));
    }
    return Flow::onward;
  }

  void print(std::string_view text) {
    if (std::ssize(*out_) + std::ssize(text) > arena_.limits().output_bytes) {
      bad_input("it writes more than the limit of {} bytes", arena_.limits().output_bytes);
    }
    *out_ += text;
  }

  Value capture(const Node& block, Scope& scope) {
    Text text(&arena_);
    Text* const outer = std::exchange(out_, &text);
    run(block, scope);
    out_ = outer;
    return keep(std::move(text));
  }

  void assign(const Node& target, const Value& value, Scope& scope) {
    if (target.syntax == Syntax::variable) return set_entry(arena_, scope.entries, string(target.name), value);
    if (target.syntax == Syntax::attribute) {
      const Value object = evaluate(*target.parts[0], scope);
      if (!object.is(Kind::name_space))
        bad_input("it sets '{}' of {}, which is no namespace", target.name, describe(object));
      return set_entry(arena_, object.object<Scope>().entries, string(target.name), value);
    }
    const Level level = arena_.descend();
    const Values items = iterate(arena_, value);
    if (items.size() != target.parts.size()) {
      bad_input("it unpacks {} values into {} names", items.size(), target.parts.size());
    }
    for (size_t at = 0; at < items.size(); ++at) assign(*target.parts[at], items[at], scope);
  }

  // Loops

  bool has_item(Loop& loop, size_t index) {
    while (index >= loop.items.size() && !loop.untried.empty()) {
      const Value item = loop.untried.front();
      loop.untried = loop.untried.subspan(1);
      assign(*loop.node.parts[0], item, loop.scope_of_condition);
      if (is_true(evaluate(*loop.node.parts[2], loop.scope_of_condition))) loop.passed.push_back(item);
      loop.items = loop.passed;
    }
    return index < loop.items.size();
  }

  Flow run_loop(const Node& node, Scope& outer) {
    const Values all = iterate(arena_, evaluate(*node.parts[1], outer));
    Loop& loop = *arena_.keep(Loop{node, new_scope(&outer), {}, Items(&arena_)});
    (node.parts[2] == nullptr ? loop.items : loop.untried) = all;
    Scope& scope = new_scope(&outer);
    bool has_finished_an_iteration = false;  // Jinja runs the loop's `else` unless this is set
    for (; has_item(loop, loop.index); ++loop.index) {
      const Value item = loop.items[loop.index];
      scope.entries.assign({string("loop"), view(Kind::loop, &loop)});
      assign(*node.parts[0], item, scope);
      const Flow flow = run_iteration(*node.parts[3], scope, item);
      if (flow == Flow::loop_break) break;
      has_finished_an_iteration |= flow == Flow::onward;
    }
    return has_finished_an_iteration || node.parts[4] == nullptr ? Flow::onward : run(*node.parts[4], outer);
  }

  Flow run_iteration(const Node& body, Scope& scope, const Value& item) {
    if (out_ != &text_ || iteration_.label != kNoLabel) return run(body, scope);
    const Iteration outer = std::exchange(iteration_, {item, item.label});
    const size_t begin = text_.size();
    const Flow flow = run(body, scope);
    if (iteration_.label != kNoLabel && text_.size() > begin) {
      spans_.resize(std::max<size_t>(spans_.size(), iteration_.label + 1));
      spans_[iteration_.label] = {begin, text_.size()};
    }
    iteration_ = outer;
    return flow;
  }

  // In a loop over indices, an iteration takes the label of the value that it looks up with its index.
  Value look_up_item(const Value& object, const Value& key) {
    const Value item = object.is(Kind::loop) ? attribute(object, as_text(key)) : item_of(arena_, object, key);
    const bool is_own_index =
        iteration_.item.is(Kind::integer) && key.is(Kind::integer) && key.integer == iteration_.item.integer;
    if (is_own_index && iteration_.label == kNoLabel) iteration_.label = item.label;
    return item;
  }

  Value attribute(const Value& object, std::string_view name) {
    if (!object.is(Kind::loop)) return attribute_of(arena_, object, name);
    Loop& loop = object.object<Loop>();
    const auto index = static_cast<int64_t>(loop.index);
    if (name == "index0") return integer(index);
    if (name == "index") return integer(index + 1);
    if (name == "first") return boolean(index == 0);
    if (name == "last") return boolean(!has_item(loop, index + 1));
    if (name == "previtem" && index > 0) return loop.items[index - 1];
    if (name == "nextitem" && has_item(loop, index + 1)) return loop.items[index + 1];
    if (name == "depth" || name == "depth0") return integer(name == "depth" ? 1 : 0);
    if (name != "length" && name != "revindex" && name != "revindex0") return undefined(name);
    has_item(loop, SIZE_MAX);
    return integer(std::ssize(loop.items) - (name == "length" ? 0 : name == "revindex" ? index : index + 1));
  }

  // Expressions

  // An error is reported at the line of the innermost expression that is not finished.
  Value evaluate(const Node& node, Scope& scope) {
    const Level level = arena_.descend();
    const int outer_line = std::exchange(line_, node.line);
    const Value value = value_of(node, scope);
    line_ = outer_line;
    return value;
  }

  Value value_of(const Node& node, Scope& scope) {
    const auto part = [&](size_t at) { return node.parts[at] != nullptr ? evaluate(*node.parts[at], scope) : none(); };
    switch (node.syntax) {
      case Syntax::constant:
        return node.value;
      case Syntax::variable:
        return look_up(node.name, scope);
      case Syntax::collection:
        return collect(node, scope);
      case Syntax::capture:
        return capture(*node.parts[0], new_scope(&scope));
      default:
        break;
    }
    const Value first = part(0);
    switch (node.syntax) {
      case Syntax::attribute:
        return attribute(first, node.name);
      case Syntax::item:
        return look_up_item(first, part(1));
      case Syntax::slice:
        return slice_of(arena_, first, part(1), part(2), part(3));
      case Syntax::binary:
        return apply(arena_, node.op, first, part(1));
      case Syntax::comparison:
        return compare(node, first, scope);
      case Syntax::negation:
        return boolean(!is_true(first));
      case Syntax::both:
        return is_true(first) ? part(1) : first;
      case Syntax::either:
        return is_true(first) ? first : part(1);
      case Syntax::conditional:
        return is_true(first) ? part(1) : node.parts[2] != nullptr ? part(2) : undefined();
      default:
        return call(node, first, scope);
    }
  }

  Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const Value* value = find_entry(arena_, scope->entries, string(name))) return *value;
    }
    const Function global = find_global(name);
    return global != nullptr ? bind(arena_, global, {}) : undefined(name);
  }

  Value collect(const Node& node, Scope& scope) {
    Items items(&arena_);
    items.reserve(node.parts.size());
    for (size_t at = 0; at < node.parts.size(); ++at) {
      const Value item = evaluate(*node.parts[at], scope);
      if (node.value.is(Kind::dict)) {
        set_entry(arena_, items, item, evaluate(*node.parts[++at], scope));
      } else {
        items.push_back(item);
      }
    }
    return keep(std::move(items), node.value.kind);
  }

  Value compare(const Node& node, Value left, Scope& scope) {
    for (const Node* next : std::span(node.parts).subspan(1)) {
      const Value right = evaluate(*next->parts[0], scope);
      if (!is_true(apply(arena_, next->op, left, right))) return boolean(false);
      left = right;
    }
    return boolean(true);
  }

  // Calls a function, a macro, a filter or a test.
  Value call(const Node& node, const Value& first, Scope& scope) {
    Items positional(&arena_), named(&arena_);
    for (const Node* argument : std::span(node.parts).subspan(1)) {
      if (argument->syntax == Syntax::keyword) {
        named.insert(named.end(), {string(argument->name), evaluate(*argument->parts[0], scope)});
      } else if (argument->syntax == Syntax::spread_list) {
        for (const Value& item : iterate(arena_, evaluate(*argument->parts[0], scope))) positional.push_back(item);
      } else if (argument->syntax == Syntax::spread_dict) {
        for (const Value& pair : pairs_of(arena_, evaluate(*argument->parts[0], scope))) {
          named.insert(named.end(), {string(as_text(pair.items()[0])), pair.items()[1]});
        }
      } else {
        positional.push_back(evaluate(*argument, scope));
      }
    }
    if (node.function != nullptr) return node.function({arena_, first, positional, named});
    // As in Jinja, an unknown filter is an error only when it is evaluated.
    if (node.syntax != Syntax::call) {
      bad_input("snug has no {} '{}'", node.syntax == Syntax::test ? "test" : "filter", node.name);
    }
    if (first.is(Kind::macro)) return call_macro(first.object<Macro>(), {arena_, {}, positional, named});
    if (!first.is(Kind::function)) bad_input("it calls {}", describe(first));
    const BoundFunction& bound = first.object<BoundFunction>();
    return bound.function({arena_, bound.self, positional, named});
  }

  Value call_macro(const Macro& macro, const Call& call) {
    const auto parameters = std::span(macro.node.parts).subspan(1);
    std::pmr::vector<std::string_view> names(&arena_);
    for (const Node* parameter : parameters) names.emplace_back(parameter->name);
    std::pmr::vector<Argument> arguments(names.size(), &arena_);
    call.match(names, arguments);

    Scope& scope = new_scope(&macro.scope);
    for (size_t at = 0; at < names.size(); ++at) {
      const Node* otherwise = parameters[at]->parts[0];
      if (!arguments[at] && otherwise != nullptr) arguments[at] = evaluate(*otherwise, scope);
      set_entry(arena_, scope.entries, string(names[at]), arguments[at].value_or(undefined(names[at])));
    }
    return capture(*macro.node.parts[0], scope);
  }

  Arena& arena_;
  Text text_;
  Text* out_ = &text_;
  std::vector<Span> spans_;
  Iteration iteration_;
  int line_ = 1;
};

}  // namespace

Template::Template(std::string_view source) {
  if (std::ssize(source) > kMostSourceBytes) bad_input("it is longer than the limit of {} bytes", kMostSourceBytes);
  if (!is_utf8(source)) bad_input("it is not UTF-8 text");
  tree_ = parse(source);
}

Rendering Template::render(Arena& arena, Values variables) const {
  return Evaluator(arena).render(*tree_->root, variables);
}

}  // namespace snug::jinja
