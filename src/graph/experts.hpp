#pragma once

#include "graph/recorder.hpp"

namespace snug {

// The metric that counts how often each layer chose each expert: [layers, experts].
inline constexpr const char* kExpertLoad = "expert load";

struct ExpertOptions {
  int64_t layers;  // that have experts
  int64_t experts, top_k;
  int64_t inner;
  bool renormalizes;
  float balance_coefficient;
  Init init;
  const char *gate = "gate_proj", *up = "up_proj", *down = "down_proj";  // the names of an expert's matrices
};

// A model's layers of SwiGLU experts. They are one object because the balancing loss pools them all.
class ExpertLayers {
 public:
  ExpertLayers(Recorder& recorder, const ExpertOptions& options);

  // The next layer: residual + the weighted results of each token's experts.
  Tensor operator()(const Scope& scope, const Tensor& x, const Tensor& residual);
  // Call it after the last layer.
  void balancing_loss(const Scope& scope);

 private:
  struct Routing {
    Tensor places, sources, scales, offsets, d_scales;
  };
  Routing route(const Scope& scope, const Tensor& x);

  ExpertOptions options_;
  Tensor load_;
  Tensor d_balance_;  // the balancing loss's gradient, which every layer's backward pass reads
  Tensor stats_, lengths_;
  int64_t layer_ = 0;
};

}  // namespace snug
