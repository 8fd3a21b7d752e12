#pragma once

#include <functional>
#include <span>

#include "graph/optimizer.hpp"
#include "runtime/executor.hpp"
#include "weights/streamed_weights.hpp"

namespace snug {

// An error that every rank throws at the same point, with the trained weights unharmed. So they can still be saved.
class SharedFailure : public Error {
 public:
  using Error::Error;
};

// The weights, gradients and optimizer state of a plan as whole named tensors, wherever it put them and however the
// ranks divide them. They pass a small piece at a time. Every rank makes the same calls, in the same order.
class ModelState {
 public:
  struct Tensor {
    Parameter about;  // its name and shape
    const GroupBuffers* group;
    Span span;  // what this rank has of the group's buffer. Bytes pass as whole numbers
    Span copy;  // an optional copy in another dtype, which every write updates too
    int64_t offset;
    bool follows_group;         // laid out and sharded like the group's weights; if not, every rank has all of it
    int64_t first_element = 0;  // the group's element at which `span` starts
  };
  using Tensors = std::vector<Tensor>;
  // Receives the values that are read. It is called only on the first rank.
  using Sink = std::function<void(std::span<const float> values)>;

  ModelState(const Plan& plan, Executor& executor, const World& world)
      : plan_(plan), executor_(executor), world_(world) {}

  // In the order of Plan::parameters.
  Tensors weights() const;
  Tensors trained() const;
  Tensors frozen() const;
  Tensors gradients() const;
  Tensors optimizer_state(const Optimizer& optimizer) const;

  void read(const Tensors& tensors, const Sink& sink);
  // Each rank asks its own source for what it holds. Weights in NF4 are quantised, and for those that stay in their
  // files a copy of the source is kept.
  void write(const Tensors& tensors, const WeightSource& source);
  // Only the first rank's source is asked, so no other needs to see its files. It takes no frozen weights of those
  // kinds.
  void write_from_first(const Tensors& tensors, const WeightSource& source);

  bool streams_from_files() const { return plan_.bytes_in(Space::files) > 0; }

  void set_weights(const WeightSource& source) { write(weights(), source); }

 private:
  struct Piece {
    const Tensor& tensor;
    int64_t first;             // in the tensor
    std::optional<int> owner;  // nothing if every rank holds it
    int64_t offset;            // in the shard or buffer that holds it
    std::span<float> values;

    Span in(const Span& whole) const { return whole.slice(offset, std::ssize(values)); }
  };

  void for_each_piece(const Tensors& tensors, const std::function<void(const Piece&)>& visit) const;
  bool holds(const Piece& piece) const { return piece.owner.value_or(plan_.rank.index) == plan_.rank.index; }
  void load(const Piece& piece);
  void store(const Piece& piece);
  // What this rank holds of the tensor's first `count` elements or packed bytes, and where that lies.
  std::pair<Range, Span> own_part(const Tensor& tensor, int64_t count) const;
  void attach(const Tensor& tensor, const std::shared_ptr<StreamedWeights>& files);

  const Plan& plan_;
  Executor& executor_;
  const World& world_;
  std::vector<Bf16> rounded_;
  std::vector<uint8_t> codes_;
};

}  // namespace snug
