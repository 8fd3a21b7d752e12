#include "weights/model_state.hpp"

#include <algorithm>
#include <exception>

#include "base/error.hpp"
#include "base/random.hpp"
#include "weights/nf4.hpp"
#include "weights/rounding.hpp"

namespace snug {
namespace {

constexpr int64_t kPieceElements = 1 << 20;

// Fills `to` with the parameter's elements from `first` on, in fp32 or bf16. It runs in every step, so a plain tensor
// is read with no check of its values: they were checked at the start, and the file must not have changed since.
void read_as(DType dtype, const WeightSource& source, const Parameter& parameter, int64_t first,
             std::span<std::byte> to) {
  const StoredWeight* stored = source.stored(parameter);
  const StoredTensor* plain = stored != nullptr && !stored->nf4 ? &stored->tensor : nullptr;
  const auto read = [&](int64_t from, std::span<float> values) {
    plain != nullptr ? plain->read(first + from, values) : source(parameter, first + from, values);
  };
  const int64_t count = std::ssize(to) / size_of(dtype);
  if (plain != nullptr && plain->dtype == stored_name_of(dtype)) {
    plain->file->read(plain->offset + first * size_of(dtype), to.data(), std::ssize(to));
  } else if (dtype == DType::f32) {
    read(0, {reinterpret_cast<float*>(to.data()), static_cast<size_t>(count)});
  } else {
    std::vector<float> piece;
    for (int64_t done = 0; done < count; done += kSourcePiece) {
      piece.resize(std::min(kSourcePiece, count - done));
      read(done, piece);
      std::transform(piece.begin(), piece.end(), reinterpret_cast<Bf16*>(to.data()) + done,
                     [](float x) { return to_bf16(x); });
    }
  }
}

// A file that has changed is the cause of any failure to read it, and spoils a read that succeeds.
void read_unchanged(DType dtype, const WeightSource& source, const Parameter& parameter, int64_t first,
                    std::span<std::byte> to) {
  std::exception_ptr failure;
  try {
    read_as(dtype, source, parameter, first, to);
  } catch (const Error&) {
    failure = std::current_exception();
  }
  if (const StoredWeight* stored = source.stored(parameter)) stored->tensor.file->require_unchanged();
  if (failure) std::rethrow_exception(failure);
}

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

void ModelState::attach(const Tensor& tensor, const std::shared_ptr<const WeightSource>& source) {
  const auto [range, span] = own_part(tensor, tensor.about.elements());
  if (!span) return;
  executor_.attach(span, [source, about = tensor.about, first = range.first, dtype = span.dtype](
                             std::span<std::byte> to) { read_unchanged(dtype, *source, about, first, to); });
}

void ModelState::write(const Tensors& tensors, const WeightSource& source) {
  const auto kept = std::make_shared<const WeightSource>(source);
  for (const Tensor& tensor : tensors) {
    if (plan_.buffers[tensor.span.buffer].space == Space::files) {
      attach(tensor, kept);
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
