// Puts a plan into the page whose source is in page/.
#include <cmath>

#include "base/json.hpp"
#include "cli/plan_report.hpp"
#include "page_source.hpp"
#include "report/fill_page.hpp"

namespace snug {
namespace {

template <class Enum>
Fields names_of(size_t count) {
  Fields names;
  for (size_t value = 0; value < count; ++value) names.push_back(name_of(static_cast<Enum>(value)));
  return names;
}

// There are many thousands of buffers and ops, so each is a row without keys. page/plan.js names the columns.
Fields buffer_rows(const Plan& plan) {
  Fields rows = Fields::array();
  for (const Buffer& buffer : plan.buffers) {
    rows.push_back(Fields::array({buffer.name, describe_shape(buffer), buffer.kind, buffer.space, buffer.offset,
                                  buffer.bytes(), buffer.footprint(), buffer.first_use, buffer.last_use}));
  }
  return rows;
}

Fields op_rows(const Plan& plan) {
  Fields rows = Fields::array();
  for_each_instruction(plan, plan.loops, [&](const Instruction& instruction, int64_t runs) {
    std::vector<int32_t> reads, writes;
    for (const auto& operand : operands(instruction.op)) {
      if (operand.reads()) reads.push_back(operand.span().buffer);
      if (operand.writes()) writes.push_back(operand.span().buffer);
    }
    rows.push_back(Fields::array(
        {name_of(instruction.op), instruction.stream, instruction.part, runs, reads, writes, instruction.waits}));
  });
  return rows;
}

Fields loops(const Plan& plan) {
  Fields found = Fields::array();
  const auto add = [&](int begin, int end, int64_t count, int depth) {
    if (count > 1) found.push_back({{"begin", begin}, {"end", end}, {"count", count}, {"depth", depth}});
  };
  for (const OuterLoop& outer_loop : plan.loops) {
    add(outer_loop.begin(), outer_loop.end(), outer_loop.count, 0);
    for (const InnerLoop& inner_loop : outer_loop.inner_loops)
      add(inner_loop.begin, inner_loop.end, inner_loop.count, 1);
  }
  return found;
}

// Times are whole ten-millionths of the step, which keeps the page small.
Fields timeline_fields(const Timeline& timeline) {
  constexpr double kTicks = 1e7;
  const auto ticks = [&](double seconds) { return std::llround(kTicks * seconds / timeline.seconds); };
  Fields bars = Fields::array();
  for (const Bar& bar : timeline.bars)
    bars.push_back(Fields::array({bar.instruction, bar.stream, ticks(bar.start), ticks(bar.end), bar.busy_share}));
  return {{"seconds", timeline.seconds}, {"tick", timeline.seconds / kTicks}, {"bars", bars}};
}

}  // namespace

std::string as_html(const PlanReport& report, const std::string& title) {
  const Plan& plan = report.plan();
  const Fields data = {{"title", title},
                       {"explanation", explain(report)},
                       {"summary", as_json(report)},
                       {"kinds", names_of<Kind>(kKinds)},
                       {"streams", names_of<Stream>(kStreams)},
                       {"parts", plan.parts},
                       {"loops", loops(plan)},
                       {"buffers", buffer_rows(plan)},
                       {"ops", op_rows(plan)},
                       {"timeline", report.timeline ? timeline_fields(*report.timeline) : Fields()}};
  return fill_page(kPageSource, data);
}

}  // namespace snug
