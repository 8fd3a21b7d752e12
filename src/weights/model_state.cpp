#include "weights/model_state.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/random.hpp"
#include "weights/nf4.hpp"
#include "weights/rounding.hpp"

namespace snug {
namespace {

constexpr int64_t kPieceElements = 1 << 20;

}  // namespace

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

void ModelState::load(const Piece& piece) {
  const Span span = piece.in(piece.tensor.span);
  if (span.dtype == DType::f32) return executor_.read(piece.values.data(), span);
  if (span.dtype == DType::bf16) {
    rounded_.resize(piece.values.size());
    executor_.read(rounded_.data(), span);
    std::transform(rounded_.begin(), rounded_.end(), piece.values.begin(), to_float);
  } else {
    codes_.resize(piece.values.size());
    executor_.read(codes_.data(), span);
    std::copy(codes_.begin(), codes_.end(), piece.values.begin());
  }
}

void ModelState::read(const Tensors& tensors, const Sink& sink) {
  for_each_piece(tensors, [&](const Piece& piece) {
    ensure(!piece.tensor.about.nf4, "weights in NF4 are only written");
    const int owner = piece.owner.value_or(0);
    if (owner == plan_.rank.index) load(piece);
    world_.send(owner, 0, piece.values);
    if (world_.is_first()) sink(piece.values);
  });
}

void ModelState::store(const Piece& piece) {
  const Tensor& tensor = piece.tensor;
  ensure(!tensor.about.nf4, "weights in NF4 are written whole");
  // To the nearest, master weights in bf16 would lose what a short fine-tune in fp32 has taught them.
  if (tensor.span.dtype == DType::bf16 && tensor.span.buffer == tensor.group->master.buffer) {
    const uint64_t key = random_key(0, tensor.about.name);
    for (size_t at = 0; at < piece.values.size(); ++at)
      piece.values[at] = round_stochastically(piece.values[at], random_bits(key, piece.first + at));
  }
  for (const Span& span : {tensor.span, tensor.copy}) {
    if (!span) continue;
    if (span.dtype == DType::f32) {
      executor_.write(piece.in(span), piece.values.data());
    } else if (span.dtype == DType::bf16) {
      rounded_.resize(piece.values.size());
      std::transform(piece.values.begin(), piece.values.end(), rounded_.begin(), [](float x) { return to_bf16(x); });
      executor_.write(piece.in(span), rounded_.data());
    } else {
      codes_.assign(piece.values.begin(), piece.values.end());
      executor_.write(piece.in(span), codes_.data());
    }
  }
}

std::pair<Range, Span> ModelState::own_part(const Tensor& tensor, int64_t count) const {
  const Range& own = tensor.group->range;
  const int64_t begin = std::max(tensor.offset, own.first),
                end = std::min(tensor.offset + count, own.first + own.count);
  if (begin >= end) return {};
  return {{begin - tensor.offset, end - begin}, tensor.span.slice(begin - own.first, end - begin)};
}

void ModelState::attach(const Tensor& tensor, const std::shared_ptr<StreamedWeights>& files) {
  const auto [range, span] = own_part(tensor, tensor.about.elements());
  if (!span) return;
  const bool is_shared = plan_.rank.count > 1 && tensor.group->bounds.empty();
  executor_.attach(span, [files, about = tensor.about, first = range.first, dtype = span.dtype,
                          is_shared](std::span<std::byte> to) { files->read(about, first, dtype, to, is_shared); });
}

void ModelState::write(const Tensors& tensors, const WeightSource& source) {
  const auto files = std::make_shared<StreamedWeights>(source);
  for (const Tensor& tensor : tensors) {
    if (plan_.buffers[tensor.span.buffer].space == Space::files) {
      attach(tensor, files);
    } else if (tensor.about.nf4) {
      const auto [range, span] = own_part(tensor, tensor.about.nf4->bytes());
      if (span) executor_.write(span, &packed_nf4(tensor.about, source)[range.first]);
    } else {
      for_each_piece({tensor}, [&](const Piece& piece) {
        if (!holds(piece)) return;
        source(tensor.about, piece.first, piece.values);
        store(piece);
      });
    }
  }
}

void ModelState::write_from_first(const Tensors& tensors, const WeightSource& source) {
  for_each_piece(tensors, [&](const Piece& piece) {
    if (world_.is_first()) source(piece.tensor.about, piece.first, piece.values);
    piece.owner ? world_.send(0, *piece.owner, piece.values) : world_.broadcast(piece.values);
    if (holds(piece)) store(piece);
  });
}

}  // namespace snug
