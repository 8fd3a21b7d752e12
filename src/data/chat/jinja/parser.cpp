// Recursive descent, with Jinja's precedences.
#include "data/chat/jinja/parser.hpp"

#include <charconv>

#include "data/chat/jinja/lexer.hpp"

namespace snug::jinja {
namespace {

using Type = Token::Type;
using Words = std::initializer_list<std::string_view>;

struct Infix {
  std::string_view sign;
  Operator op;
  int precedence;
};

constexpr int kOfComparison = 0, kOfOperand = 5;
constexpr Infix kInfixes[] = {
    {"==", Operator::equal, 0},   {"!=", Operator::unequal, 0},      {"<", Operator::less, 0},
    {"<=", Operator::at_most, 0}, {">", Operator::greater, 0},       {">=", Operator::at_least, 0},
    {"in", Operator::in, 0},      {"not", Operator::not_in, 0},      {"+", Operator::add, 1},
    {"-", Operator::subtract, 1}, {"~", Operator::concatenate, 2},   {"*", Operator::multiply, 3},
    {"/", Operator::divide, 3},   {"//", Operator::floor_divide, 3}, {"%", Operator::modulo, 3},
    {"**", Operator::power, 4}};

class Parser {
 public:
  Parser(std::vector<Token> tokens, Tree& tree) : tokens_(std::move(tokens)), tree_(tree) {}

  void run() {
    try {
      tree_.root = block({});
    } catch (const Error& error) {
      bad_input("line {}: {}", next().line, error.what());
    }
  }

 private:
  const Token& next(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }

  bool sees(std::string_view word, size_t ahead = 0) const {
    return (next(ahead).type == Type::symbol || next(ahead).type == Type::name) && next(ahead).text == word;
  }
  bool sees_any(Words words, size_t ahead = 0) const {
    return std::any_of(words.begin(), words.end(), [&](std::string_view word) { return sees(word, ahead); });
  }

  bool skip(std::string_view word) {
    const bool is_there = sees(word);
    at_ += is_there ? 1 : 0;
    return is_there;
  }

  [[noreturn]] void expected(std::string_view what) const {
    if (next().type == Type::end) bad_input("it ends where {} is expected", what);
    bad_input("it has '{:.40}' where {} is expected", next().text, what);
  }

  void expect(std::string_view word) {
    if (!skip(word)) expected(fmt::format("'{}'", word));
  }

  std::string name() {
    if (next().type != Type::name) expected("a name");
    return tokens_[at_++].text;
  }

  Node* make(Syntax syntax, std::vector<const Node*> parts = {}, std::string name = {}) {
    return &tree_.nodes.emplace_back(
        Node{syntax, tokens_[at_ > 0 ? at_ - 1 : 0].line, std::move(parts), std::move(name)});
  }

  Node* constant(const Value& value) {
    Node* node = make(Syntax::constant);
    node->value = value;
    return node;
  }

  Node* text_constant(std::string text) {
    Node* node = make(Syntax::constant, {}, std::move(text));
    node->value = string(node->name);
    return node;
  }

  Node* binary(Operator op, std::vector<const Node*> parts) {
    Node* node = make(Syntax::binary, std::move(parts));
    node->op = op;
    return node;
  }

  Node* collection(Kind kind, std::vector<const Node*> parts = {}) {
    Node* node = make(Syntax::collection, std::move(parts));
    node->value.kind = kind;
    return node;
  }

  // Reads entries with commas between them, and then `closing`.
  template <class Read>
  void entries(std::string_view closing, Read read) {
    while (!sees(closing)) {
      read();
      if (!skip(",")) break;
    }
    expect(closing);
  }

  // Statements

  // Parses up to a tag whose keyword is one of `ends`, and leaves that keyword unread. The last of `ends` is the
  // block's closing tag.
  const Node* block(Words ends) {
    const Level level(depth_, kMostNesting);
    Node* node = make(Syntax::block);
    while (next().type != Type::end) {
      if (next().type == Type::text) {
        node->parts.push_back(make(Syntax::print, {text_constant(tokens_[at_++].text)}));
      } else if (skip("{{")) {
        node->parts.push_back(make(Syntax::print, {tuple(&Parser::expression)}));
        expect("}}");
      } else {
        expect("{%");
        if (sees_any(ends)) return node;
        node->parts.push_back(statement());
        expect("%}");
      }
    }
    if (ends.size() > 0) expected(fmt::format("'{}'", *std::rbegin(ends)));
    return node;
  }

  const Node* body(Words ends) {
    skip(":");
    expect("%}");
    return block(ends);
  }

  const Node* body_through(std::string_view end) {
    const Node* node = body({end});
    expect(end);
    return node;
  }

  // A body that `break` and `continue` cannot leave.
  const Node* closed_body_through(std::string_view end) {
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    const Node* node = body_through(end);
    is_in_loop_ = was_in_loop;
    return node;
  }

  const Node* statement() {
    if (skip("if")) return branch();
    if (skip("for")) return loop();
    if (skip("set")) return assignment();
    if (skip("macro")) return macro();
    if (skip("generation")) return make(Syntax::scope, {closed_body_through("endgeneration")});
    if (skip("filter")) return make(Syntax::print, {capture(true, "endfilter")});
    if (is_in_loop_ && skip("break")) return make(Syntax::loop_break);
    if (is_in_loop_ && skip("continue")) return make(Syntax::loop_continue);
    if (sees_any({"include", "import", "from", "extends"})) {
      bad_input("'{}' is refused, since a chat template reads no files", next().text);
    }
    if (next().text.starts_with("end") || sees_any({"else", "elif", "break", "continue"})) {
      bad_input("'{:.40}' is out of place", next().text);
    }
    bad_input("snug has no tag '{:.40}'", next().text);
  }

  const Node* branch() {
    Node* node = make(Syntax::branch);
    do {
      node->parts.push_back(tuple(&Parser::either));
      node->parts.push_back(body({"elif", "else", "endif"}));
    } while (skip("elif"));
    if (skip("else")) node->parts.push_back(body({"endif"}));
    expect("endif");
    return node;
  }

  const Node* loop() {
    Node* node = make(Syntax::loop, {tuple(&Parser::target)});
    expect("in");
    node->parts.push_back(tuple(&Parser::either));
    node->parts.push_back(skip("if") ? expression() : nullptr);
    if (sees("recursive")) bad_input("snug has no 'recursive' loops");
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    node->parts.push_back(body({"else", "endfor"}));
    is_in_loop_ = was_in_loop;
    node->parts.push_back(skip("else") ? make(Syntax::scope, {body({"endfor"})}) : nullptr);
    expect("endfor");
    return node;
  }

  const Node* target() {
    const Level level(depth_, kMostNesting);
    if (skip("(")) {
      const Node* inner = tuple(&Parser::target);
      expect(")");
      return inner;
    }
    const Node* variable = make(Syntax::variable, {}, name());
    return skip(".") ? make(Syntax::attribute, {variable}, name()) : variable;
  }

  const Node* assignment() {
    Node* node = make(Syntax::assignment, {tuple(&Parser::target)});
    node->parts.push_back(skip("=") ? tuple(&Parser::expression) : capture(skip("|"), "endset"));
    return node;
  }

  // The text of a block, after the filters that its tag names.
  const Node* capture(bool has_filters, std::string_view end) {
    Node* text = make(Syntax::capture);
    const Node* node = text;
    for (; has_filters; has_filters = skip("|")) node = filter(node);
    text->parts = {closed_body_through(end)};
    return node;
  }

  const Node* macro() {
    Node* node = make(Syntax::macro, {nullptr}, name());
    expect("(");
    entries(")", [&] {
      Node* parameter = make(Syntax::keyword, {}, name());
      parameter->parts.push_back(skip("=") ? expression() : nullptr);
      node->parts.push_back(parameter);
    });
    node->parts[0] = closed_body_through("endmacro");
    return node;
  }

  // Expressions, from the lowest precedence to the highest

  // One element, or a tuple of comma-separated elements.
  const Node* tuple(const Node* (Parser::*element)()) {
    const Node* first = (this->*element)();
    if (!sees(",")) return first;
    Node* node = collection(Kind::tuple, {first});
    while (skip(",") && !sees_any({")", "}}", "%}", "in"})) node->parts.push_back((this->*element)());
    return node;
  }

  const Node* expression() {
    const Level level(depth_, kMostNesting);
    const Node* node = either();
    while (skip("if")) node = make(Syntax::conditional, {either(), node, skip("else") ? expression() : nullptr});
    return node;
  }

  const Node* either() {
    const Node* node = both();
    while (skip("or")) node = make(Syntax::either, {node, both()});
    return node;
  }

  const Node* both() {
    const Node* node = negation();
    while (skip("and")) node = make(Syntax::both, {node, negation()});
    return node;
  }

  const Node* negation() {
    if (!skip("not")) return comparison();
    const Level level(depth_, kMostNesting);
    return make(Syntax::negation, {negation()});
  }

  std::optional<Operator> skip_infix(int precedence) {
    for (const Infix& infix : kInfixes) {
      if (infix.precedence != precedence || !skip(infix.sign)) continue;
      if (infix.op == Operator::not_in) expect("in");
      return infix.op;
    }
    return std::nullopt;
  }

  const Node* comparison() {
    std::vector<const Node*> parts = {arithmetic(kOfComparison + 1)};
    while (const auto op = skip_infix(kOfComparison)) parts.push_back(binary(*op, {arithmetic(kOfComparison + 1)}));
    return parts.size() == 1 ? parts[0] : make(Syntax::comparison, parts);
  }

  const Node* arithmetic(int precedence) {
    if (precedence == kOfOperand) return filtered(signed_operand());
    const Node* node = arithmetic(precedence + 1);
    while (const auto op = skip_infix(precedence)) node = binary(*op, {node, arithmetic(precedence + 1)});
    return node;
  }

  const Node* signed_operand() {
    if (!sees_any({"-", "+"})) return with_postfixes(primary());
    const Level level(depth_, kMostNesting);
    const Operator op = tokens_[at_++].text == "-" ? Operator::subtract : Operator::add;
    return binary(op, {constant(integer(0)), signed_operand()});
  }

  const Node* filtered(const Node* node) {
    while (sees_any({"|", "is"})) node = tokens_[at_++].text == "|" ? filter(node) : test(node);
    return node;
  }

  const Node* filter(const Node* operand) {
    Node* node = make(Syntax::filter, {operand}, name());
    node->function = find_filter(node->name);
    return skip("(") ? with_arguments(node) : node;
  }

  const Node* test(const Node* operand) {
    const bool is_negated = skip("not");
    Node* node = make(Syntax::test, {operand}, name());
    node->function = find_test(node->name);
    if (skip("(")) {
      with_arguments(node);
    } else if (next().type == Type::symbol ? sees_any({"[", "{"}) : !sees_any({"else", "or", "and", "if"})) {
      node->parts.push_back(with_postfixes(primary()));
    }
    return is_negated ? make(Syntax::negation, {node}) : node;
  }

  const Node* with_arguments(Node* node) {
    entries(")", [&] {
      if (skip("*")) return node->parts.push_back(make(Syntax::spread_list, {expression()}));
      if (skip("**")) return node->parts.push_back(make(Syntax::spread_dict, {expression()}));
      if (!sees("=", 1)) return node->parts.push_back(expression());
      Node* keyword = make(Syntax::keyword, {}, name());
      expect("=");
      keyword->parts = {expression()};
      node->parts.push_back(keyword);
    });
    return node;
  }

  const Node* with_postfixes(const Node* node) {
    while (true) {
      if (skip("(")) {
        node = with_arguments(make(Syntax::call, {node}));
      } else if (skip("[")) {
        node = subscript(node);
      } else if (!skip(".")) {
        return node;
      } else if (next().type == Type::integer) {
        node = make(Syntax::item, {node, primary()});
      } else {
        node = make(Syntax::attribute, {node}, name());
      }
    }
  }

  const Node* subscript(const Node* object) {
    std::vector<const Node*> parts = {object, sees(":") ? nullptr : expression()};
    while (parts.size() < 4 && skip(":")) parts.push_back(sees_any({":", "]"}) ? nullptr : expression());
    expect("]");
    if (parts.size() == 2) return make(Syntax::item, parts);
    parts.resize(4);
    return make(Syntax::slice, parts);
  }

  template <class Number>
  Number number() {
    const std::string& text = next().text;
    Number result{};
    if (std::from_chars(text.data(), text.data() + text.size(), result).ec != std::errc()) {
      bad_input("the number {:.40} is past the limit of 64 bits", text);
    }
    ++at_;
    return result;
  }

  const Node* primary() {
    if (next().type == Type::integer) return constant(integer(number<int64_t>()));
    if (next().type == Type::real) return constant(real(number<double>()));
    if (next().type == Type::string) {
      std::string text;
      while (next().type == Type::string) text += tokens_[at_++].text;
      return text_constant(std::move(text));
    }
    if (skip("true") || skip("True")) return constant(boolean(true));
    if (skip("false") || skip("False")) return constant(boolean(false));
    if (skip("none") || skip("None")) return constant(none());
    return next().type == Type::name ? make(Syntax::variable, {}, name()) : bracketed();
  }

  const Node* bracketed() {
    if (skip("(")) {
      const Node* inner = sees(")") ? collection(Kind::tuple) : tuple(&Parser::expression);
      expect(")");
      return inner;
    }
    const bool is_dict = skip("{");
    if (!is_dict && !skip("[")) expected("a value");
    Node* node = collection(is_dict ? Kind::dict : Kind::list);
    entries(is_dict ? "}" : "]", [&] {
      node->parts.push_back(expression());
      if (!is_dict) return;
      expect(":");
      node->parts.push_back(expression());
    });
    return node;
  }

  std::vector<Token> tokens_;
  Tree& tree_;
  size_t at_ = 0;
  int depth_ = 0;
  bool is_in_loop_ = false;
};

}  // namespace

std::unique_ptr<Tree> parse(std::string_view source) {
  auto tree = std::make_unique<Tree>();
  Parser(tokenize(source), *tree).run();
  return tree;
}

}  // namespace snug::jinja
