#include "plan/planner.hpp"

#include "plan/passes/lifetimes.hpp"
#include "plan/passes/packing.hpp"
#include "plan/passes/poison.hpp"
#include "plan/passes/schedule.hpp"
#include "plan/passes/waits.hpp"

namespace snug {
namespace {

Plan draft_with(GraphCache& graphs, const Request& request, const Policy& policy) {
  Plan plan = schedule_step(request, policy, graphs);
  find_lifetimes(plan);
  if (request.poison) {
    add_poison(plan, request);
    find_lifetimes(plan);
  }
  return plan;
}

}  // namespace

Plan draft_plan(const Request& request, const Policy& policy) {
  GraphCache graphs(request);
  return draft_with(graphs, request, policy);
}

Cost cost_of(const Request& request, const Policy& policy, GraphCache& graphs) {
  InstructionNotes notes{Estimator(request.rates())};
  Plan plan = schedule_step(request, policy, graphs, &notes);
  notes.lifetimes.write_into(plan);
  const double seconds = notes.estimator.step_seconds(plan);
  // Poisoning needs the instructions. Its memory counts, but not its time: a check should not steer the search.
  if (request.poison) plan = draft_with(graphs, request, policy);
  return {seconds, std::move(plan)};
}

Plan make_plan(const Request& request, const Policy& policy) {
  Plan plan = draft_plan(request, policy);
  pack_buffers(plan);
  derive_waits(plan);
  return plan;
}

}  // namespace snug
