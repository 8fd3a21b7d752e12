#include "weights/model_state.hpp"

#include <algorithm>

namespace snug {

constexpr int64_t kPieceElements = 1 << 20;

ModelState::Tensors ModelState::weights() const {
  Tensors tensors(plan_.parameters.size());
  for (const GroupBuffers& kept : plan_.groups) {
    for (const auto& member : kept.group.members) {
      tensors[member.parameter] = {
          plan_.parameters[member.parameter],        &kept,         kept.master ? kept.master : kept.weights,
          kept.master ? kept.weight_copy() : Span{}, member.offset, true};
    }
  }
  return tensors;
}

ModelState::Tensors ModelState::trained() const {
  Tensors tensors = weights();
  std::erase_if(tensors, [](const Tensor& tensor) { return !tensor.about.is_trained(); });
  return tensors;
}

ModelState::Tensors ModelState::frozen() const {
  Tensors tensors = weights();
  std::erase_if(tensors, [](const Tensor& tensor) { return tensor.about.is_trained(); });
  return tensors;
}

ModelState::Tensors ModelState::gradients() const {
  Tensors tensors = trained();
  for (Tensor& tensor : tensors) {
    tensor.span = tensor.group->gradient;
    tensor.copy = {};
  }
  return tensors;
}

ModelState::Tensors ModelState::optimizer_state(const Optimizer& optimizer) const {
  std::vector<Tensors> by_parameter(plan_.parameters.size());
  for (const GroupBuffers& kept : plan_.groups) {
    if (kept.group.is_frozen) continue;
    for (const Optimizer::Stored& stored : optimizer.stored(kept.group)) {
      const Parameter about{plan_.parameters[stored.parameter].name + "." + stored.name, stored.shape};
      by_parameter[stored.parameter].push_back(
          {about, &kept, kept.state[stored.state], {}, stored.offset, stored.follows_group, stored.first_element});
    }
  }
  Tensors tensors;
  for (const Tensors& some : by_parameter) tensors.insert(tensors.end(), some.begin(), some.end());
  return tensors;
}

void ModelState::for_each_piece(const Tensors& tensors, const std::function<void(const Piece&)>& visit) const {
  std::vector<float> values;
  for (const Tensor& tensor : tensors) {
    const std::vector<int64_t>& bounds = tensor.group->bounds;
    const int64_t elements = tensor.about.elements();
    for (int64_t first = 0; first < elements; first += std::ssize(values)) {
      int64_t offset = tensor.offset + first;
      int64_t count = std::min(kPieceElements, elements - first);
      std::optional<int> owner;
      int64_t start = tensor.first_element;  // the group's element that comes first in the buffer
      if (tensor.follows_group && !bounds.empty()) {
        const auto end = std::upper_bound(bounds.begin(), bounds.end(), offset);
        owner = static_cast<int>(end - bounds.begin() - 1);
        count = std::min(count, *end - offset);
        start = std::max(start, end[-1]);
      }
      values.resize(count);
      visit({tensor, first, owner, offset - start, values});
    }
  }
}

void ModelState::read(const Tensors& tensors, const Sink& sink) {
  for_each_piece(tensors, [&](const Piece& piece) {
    ensure(piece.tensor.span.dtype == DType::f32, "only fp32 tensors are read");
    const int owner = piece.owner.value_or(0);
    if (owner == plan_.rank.index) executor_.read(piece.values.data(), piece.in(piece.tensor.span));
    world_.send(owner, 0, piece.values);
    if (world_.is_first()) sink(piece.values);
  });
}

void ModelState::store(const Piece& piece) {
  for (const Span& span : {piece.tensor.span, piece.tensor.copy}) {
    if (span.dtype == DType::f32) executor_.write(piece.in(span), piece.values.data());
    if (span.dtype != DType::bf16) continue;
    rounded_.resize(piece.values.size());
    std::transform(piece.values.begin(), piece.values.end(), rounded_.begin(), [](float x) { return to_bf16(x); });
    executor_.write(piece.in(span), rounded_.data());
  }
}

void ModelState::write(const Tensors& tensors, const WeightSource& source) {
  for_each_piece(tensors, [&](const Piece& piece) {
    if (!holds(piece)) return;
    source(piece.tensor.about, piece.first, piece.values);
    store(piece);
  });
}

void ModelState::write_from_first(const Tensors& tensors, const WeightSource& source) {
  for_each_piece(tensors, [&](const Piece& piece) {
    if (world_.is_first()) source(piece.tensor.about, piece.first, piece.values);
    piece.owner ? world_.send(0, *piece.owner, piece.values) : world_.broadcast(piece.values);
    if (holds(piece)) store(piece);
  });
}

}  // namespace snug
