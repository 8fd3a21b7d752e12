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

bool ActivationStager::is_on_disk(int32_t id) const {
  const Visit& source = graph_.visits[graph_.uses[id].first];
  return !source.backward && policy_.is_on_disk(source.stage);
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
  Span from = activation.offloaded;
  const auto copy_to = [&](const Span& to) {
    writer_.emit(op::Copy<>{from, to}, writer_.buffer(from).space == Space::disk ? Stream::disk : Stream::upload);
    if (!writer_.is_synchronous()) writer_.hold_from(previous_first_instruction_, to);
    from = to;
  };
  if (is_on_disk(id) && !writer_.request().disk_reaches_device()) copy_to(add_buffer(id, Space::pinned, 1, " (read)"));
  copy_to(uses_staging_buffer() ? add_buffer(id, Space::device, 1, " (arriving)") : activation.on_device);
  if (uses_staging_buffer()) writer_.emit(op::Copy<>{from, activation.on_device});
}

void ActivationStager::offload(int32_t id) {
  Activation& activation = activations_[id];
  activation.offloaded = add_buffer(id, is_on_disk(id) ? Space::disk : Space::pinned, count_);
  Span from = uses_staging_buffer() ? add_buffer(id, Space::device, 1, " (leaving)") : activation.on_device;
  const auto copy_to = [&](const Span& to) {
    writer_.emit(op::Copy<>{from, to}, writer_.buffer(to).space == Space::disk ? Stream::disk : Stream::download);
    writer_.hold_through_next_visit(std::exchange(from, to));
  };
  if (uses_staging_buffer()) writer_.emit(op::Copy<>{activation.on_device, from});
  if (is_on_disk(id) && !writer_.request().disk_reaches_device())
    copy_to(add_buffer(id, Space::pinned, 1, " (to write)"));
  copy_to(activation.offloaded);
}

void ActivationStager::end_visit() {
  for (const int32_t id : std::exchange(to_offload_, {})) offload(id);
}

}  // namespace snug
