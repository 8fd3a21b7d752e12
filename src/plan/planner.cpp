#include "plan/planner.hpp"

#include "plan/lifetimes.hpp"
#include "plan/packing.hpp"
#include "plan/poison.hpp"
#include "plan/schedule.hpp"
#include "plan/waits.hpp"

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

Outline outline_plan(const Request& request, const Policy& policy, GraphCache& graphs) {
  StepNotes notes{Estimator(request)};
  Plan plan = schedule_step(request, policy, graphs, &notes);
  notes.lifetimes.write_into(plan);
  // Poison works on the steps. Its memory counts, but not its time: a check should not steer the search.
  if (request.poison) plan = draft_with(graphs, request, policy);
  return {notes.estimator.total(), std::move(plan)};
}

Plan make_plan(const Request& request, const Policy& policy) {
  Plan plan = draft_plan(request, policy);
  pack_buffers(plan);
  derive_waits(plan);
  return plan;
}

}  // namespace snug
