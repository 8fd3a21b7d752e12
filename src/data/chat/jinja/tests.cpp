// Jinja's tests: `value is name`.
#include "data/chat/jinja/builtins.hpp"
#include "data/chat/jinja/operators.hpp"

namespace snug::jinja {
namespace {

template <Kind... kKinds>
Value is_kind(const Call& call) {
  call.take();
  return boolean((call.self.is(kKinds) || ...));
}

template <Operator kOperator>
Value compare(const Call& call) {
  return apply(call.arena, kOperator, call.self, required(call.take("other")[0]));
}

Value leaves(const Call& call, const Value& divisor, int64_t remainder) {
  return boolean(equals(call.arena, apply(call.arena, Operator::modulo, call.self, divisor), integer(remainder)));
}

Value is_same(const Call& call) {
  const Value other = required(call.take("other")[0]);
  if (other.kind != call.self.kind || other.is(Kind::undefined)) return boolean(false);
  if (other.is_list_or_tuple() || other.is(Kind::dict)) {
    return boolean(other.data == call.self.data && other.size == call.self.size);
  }
  return boolean(equals(call.arena, call.self, other));
}

// Jinja's undefined value acts as an empty sequence, and so passes for one.
constexpr Builtin kTests[] = {
    {"defined", [](const Call& call) { return boolean(!call.self.is(Kind::undefined)); }},
    {"undefined", is_kind<Kind::undefined>},
    {"none", is_kind<Kind::none>},
    {"boolean", is_kind<Kind::boolean>},
    {"true", [](const Call& call) { return boolean(call.self.is(Kind::boolean) && is_true(call.self)); }},
    {"false", [](const Call& call) { return boolean(call.self.is(Kind::boolean) && !is_true(call.self)); }},
    {"integer", is_kind<Kind::integer>},
    {"float", is_kind<Kind::real>},
    {"number", is_kind<Kind::boolean, Kind::integer, Kind::real>},
    {"string", is_kind<Kind::string>},
    {"mapping", is_kind<Kind::dict>},
    {"sequence", is_kind<Kind::undefined, Kind::string, Kind::list, Kind::tuple, Kind::dict>},
    {"iterable",
     is_kind<Kind::undefined, Kind::string, Kind::list, Kind::tuple, Kind::dict, Kind::generator, Kind::loop>},
    {"callable", is_kind<Kind::undefined, Kind::macro, Kind::function, Kind::loop>},
    {"even", [](const Call& call) { return leaves(call, integer(2), 0); }},
    {"odd", [](const Call& call) { return leaves(call, integer(2), 1); }},
    {"divisibleby", [](const Call& call) { return leaves(call, required(call.take("num")[0]), 0); }},
    {"sameas", is_same},
    {"in", compare<Operator::in>},
    {"==", compare<Operator::equal>},
    {"eq", compare<Operator::equal>},
    {"equalto", compare<Operator::equal>},
    {"!=", compare<Operator::unequal>},
    {"ne", compare<Operator::unequal>},
    {"<", compare<Operator::less>},
    {"lt", compare<Operator::less>},
    {"lessthan", compare<Operator::less>},
    {"<=", compare<Operator::at_most>},
    {"le", compare<Operator::at_most>},
    {">", compare<Operator::greater>},
    {"gt", compare<Operator::greater>},
    {"greaterthan", compare<Operator::greater>},
    {">=", compare<Operator::at_least>},
    {"ge", compare<Operator::at_least>},
};

}  // namespace

Function find_test(std::string_view name) { return find_in(kTests, name); }

}  // namespace snug::jinja
