#include "graph/parameter_group.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/units.hpp"

namespace snug {
namespace {

std::vector<std::set<size_t>> stages_using_each_parameter(const Graph& graph) {
  std::vector<std::set<size_t>> users(graph.parameters.size());
  for (size_t stage = 0; stage < graph.stages.size(); ++stage) {
    for (const auto* ops : {&graph.stages[stage].forward, &graph.stages[stage].backward}) {
      for (const Op& op : *ops) {
        for (const auto& operand : operands(op)) {
          const int parameter = graph.storages[operand.span().buffer].parameter;
          if (parameter >= 0) users[parameter].insert(stage);
        }
      }
    }
  }
  return users;
}

}  // namespace

bool have_same_layout(const ParameterGroup& a, const ParameterGroup& b) {
  const auto are_alike = [](const ParameterGroup::Member& x, const ParameterGroup::Member& y) {
    return x.offset == y.offset && x.shape == y.shape;
  };
  return a.elements == b.elements &&
         std::equal(a.members.begin(), a.members.end(), b.members.begin(), b.members.end(), are_alike);
}

std::vector<ParameterGroup> group_parameters(const Graph& graph, int64_t shards) {
  const std::vector<std::set<size_t>> users = stages_using_each_parameter(graph);
  // A parameter that is split over the ranks gets a group of its own.
  std::map<std::tuple<std::set<size_t>, int, bool, bool, bool>, std::vector<const Storage*>> weights_by_users;
  for (const Storage& storage : graph.storages) {
    if (storage.role != Role::weight) continue;
    const Parameter& first = graph.parameters[storage.parameter];
    weights_by_users[{users[storage.parameter], first.split.empty() ? -1 : storage.parameter, first.is_trained(),
                      !first.nf4, storage.dtype != DType::bf16}]
        .push_back(&storage);
  }

  const bool has_fp32_weights = std::ranges::any_of(graph.storages, [](const Storage& storage) {
    return storage.role == Role::weight && storage.dtype == DType::f32;
  });
  std::vector<ParameterGroup> groups;
  for (const auto& [key, weights] : weights_by_users) {
    const auto& [stages, split, is_trained, is_plain, is_not_bf16] = key;
    ParameterGroup& group = groups.emplace_back(ParameterGroup{.is_split = split >= 0,
                                                               .is_frozen = !is_trained,
                                                               .is_nf4 = !is_plain,
                                                               .is_bf16 = !is_not_bf16 && has_fp32_weights});
    group.is_of_a_block = stages.size() == 1 && !stages.contains(0) && !stages.contains(graph.stages.size() - 1);
    group.name = stages.size() == 1 && !group.is_split ? graph.stages[*stages.begin()].name : weights[0]->name;
    if (graph.parameters[weights[0]->parameter].use == Parameter::Use::adapter) group.name += " adapters";
    if (group.is_nf4) group.name += " NF4";
    if (group.is_bf16) group.name += " matrices";
    for (const bool decays : {true, false}) {
      for (const Storage* weight : weights) {
        if (graph.parameters[weight->parameter].decays() != decays) continue;
        int64_t offset = group.elements;
        for (int index = weight->parameter; index < weight->parameter + weight->parameters; ++index) {
          const Parameter& member = graph.parameters[index];
          group.members.push_back({index, offset, member.shape});
          offset += member.nf4 ? member.nf4->bytes() : member.elements();
        }
        if (decays) group.decayed = offset;
        group.elements += round_up(weight->rows * weight->columns, kMemberAlignment);
      }
    }
    if (!group.is_split) group.elements = round_up(group.elements, shards * kMemberAlignment);
  }
  return groups;
}

}  // namespace snug
