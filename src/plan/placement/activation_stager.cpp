#include "plan/placement/activation_stager.hpp"

#include <utility>

namespace snug {

ActivationStager::ActivationStager(PlanWriter& writer, const Policy& policy, const VisitedGraph& graph, int64_t count)
    : writer_(writer), policy_(policy), graph_(graph), count_(count), activations_(graph.storages.size()) {}

bool ActivationStager::is_offloaded(int32_t id) const {
  const auto [first, last] = graph_.uses[id];
  if (stays_between(first, last)) return false;
  const Visit& source = graph_.visits[first];
  return source.backward ? policy_.offloads_activation_gradients : policy_.is_offloaded(source.stage);
}

Span ActivationStager::add_buffer(int32_t id, Space space, int64_t slots, const char* suffix) {
  const Storage& storage = graph_.storages[id];
  Span span = writer_.add_buffer({writer_.name({storage.name, suffix}),
                                  storage.role == Role::scratch ? Kind::scratch : Kind::activations, storage.dtype,
                                  storage.rows, storage.columns, space, false, slots});
  if (slots > 1) span.strides[1] = writer_.buffer(span).slot_stride();
  return span;
}

void ActivationStager::begin_visit(size_t visit) {
  visit_ = static_cast<int>(visit);
  previous_first_instruction_ = std::exchange(first_instruction_, writer_.next_instruction());
}

Span ActivationStager::bind(int32_t id) {
  Activation& activation = activations_[id];
  const auto [first, last] = graph_.uses[id];
  if (!is_offloaded(id)) {
    const bool is_carried = first != last;
    if (!activation.on_device) activation.on_device = add_buffer(id, Space::device, is_carried ? count_ : 1);
  } else if (const int before = std::exchange(activation.present_in, visit_);
             before < 0 || !stays_between(before, visit_)) {
    activation.on_device = add_buffer(id, Space::device, 1);
    visit_ == first ? to_offload_.push_back(id) : fetch(id);
  }
  return activation.on_device;
}

void ActivationStager::fetch(int32_t id) {
  const Activation& activation = activations_[id];
  const Span landing = uses_staging_buffer() ? add_buffer(id, Space::device, 1, " (arriving)") : activation.on_device;
  writer_.emit(op::Copy<>{activation.on_host, landing}, Stream::upload);
  if (!writer_.is_synchronous()) writer_.hold_from(previous_first_instruction_, landing);
  if (uses_staging_buffer()) writer_.emit(op::Copy<>{landing, activation.on_device});
}

void ActivationStager::offload(int32_t id) {
  Activation& activation = activations_[id];
  activation.on_host = add_buffer(id, Space::pinned, count_);
  const Span leaving = uses_staging_buffer() ? add_buffer(id, Space::device, 1, " (leaving)") : activation.on_device;
  if (uses_staging_buffer()) writer_.emit(op::Copy<>{activation.on_device, leaving});
  writer_.emit(op::Copy<>{leaving, activation.on_host}, Stream::download);
  writer_.hold_through_next_visit(leaving);
}

void ActivationStager::end_visit() {
  for (const int32_t id : std::exchange(to_offload_, {})) offload(id);
}

}  // namespace snug
