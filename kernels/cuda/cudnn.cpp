// The one file that includes cudnn-frontend, which is slow to compile.
#include "kernels/cuda/cudnn.hpp"

#include <cudnn_frontend.h>
#include <dlfcn.h>

#include <map>
#include <set>

#include "base/error.hpp"
#include "base/units.hpp"
#include "kernels/cuda/cudnn_layout.hpp"
#include "ops/attention.hpp"

// The frontend looks its functions up here. It stays loaded, as CUDA libraries do not survive being unloaded.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace snug::cuda {
namespace {

namespace fe = cudnn_frontend;
using CudnnGraph = fe::graph::Graph;
using CudnnTensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Pointers = std::unordered_map<int64_t, void*>;

// The frontend refuses attention on the two releases before it.
constexpr int kOldestCudnn = 91002;

enum TensorId : int64_t { kQuery = 1, kKey, kValue, kOut, kLogSumExp, kDQuery, kDKey, kDValue, kDOut };

CudnnSearch open_cudnn() {
  constexpr const char* kRemedy = "cuDNN 9.10.2 or later comes with PyTorch; put its folder in LD_LIBRARY_PATH";
  // The main library opens the other on the first call, and aborts if it cannot.
  for (const char* soname : {"libcudnn_graph.so.9", "libcudnn.so.9"}) {
    fe::cudnn_dlhandle = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    if (fe::cudnn_dlhandle == nullptr) return {.why_not = fmt::format("{} did not load ({})", soname, kRemedy)};
  }
  const auto version = static_cast<int>(fe::detail::get_backend_version());
  if (version >= kOldestCudnn) return {version};
  return {.why_not = fmt::format("libcudnn.so.9 gives its version as {} ({})", version, kRemedy)};
}

void require_cudnn() {
  if (find_cudnn().version == 0) bad_input("{}.", find_cudnn().why_not);
}

void check(cudnnStatus_t status, const char* doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  run_failed("cuDNN failed while {}: {}. Set kernels.attention = \"fused\".", doing,
             fe::detail::get_error_string(status));
}

void check(fe::error_t status, const std::string& doing) {
  if (status.is_good()) return;
  run_failed("cuDNN failed while {}: {}. Set kernels.attention = \"fused\".", doing, status.get_message());
}

fe::graph::Tensor_attributes& place(fe::graph::Tensor_attributes& tensor, TensorId id, const CudnnView& view) {
  return tensor.set_uid(id)
      .set_dim({view.sizes.begin(), view.sizes.end()})
      .set_stride({view.strides.begin(), view.strides.end()})
      .set_data_type(id == kLogSumExp ? fe::DataType_t::FLOAT : fe::DataType_t::BFLOAT16);
}

CudnnTensor input(CudnnGraph& graph, TensorId id, const CudnnView& view) {
  fe::graph::Tensor_attributes tensor;
  return graph.tensor(place(tensor, id, view));
}

void output(const CudnnTensor& tensor, TensorId id, const CudnnView& view) {
  place(*tensor, id, view).set_output(true);
}

// All that a graph depends on.
struct Call {
  enum class Kind : uint8_t { forward, backward, unordered_backward };
  Kind kind;
  CudnnSlice slice;
  float scale;
  int64_t workspace_bytes;

  auto key() const {
    return std::tie(kind, slice.query.sizes, slice.key.sizes, slice.query.strides, slice.out.strides, scale,
                    workspace_bytes);
  }
  bool operator<(const Call& other) const { return key() < other.key(); }
};

Call forward_call(const AttentionShape& shape) {
  return {Call::Kind::forward, cudnn_forward_slice(shape), shape.score_scale(), cudnn_forward_scratch()};
}

std::vector<Call> backward_calls(const AttentionShape& shape) {
  const Call::Kind kind =
      mode_of(shape) == CudnnMode::unordered ? Call::Kind::unordered_backward : Call::Kind::backward;
  std::vector<Call> calls;
  for (const CudnnSlice& slice : cudnn_backward_slices(shape))
    calls.push_back({kind, slice, shape.score_scale(), cudnn_backward_scratch(shape)});
  return calls;
}

std::set<Call> distinct_calls(const AttentionShape& shape) {
  std::set<Call> calls{forward_call(shape)};
  for (const Call& call : backward_calls(shape)) calls.insert(call);
  return calls;
}

std::unique_ptr<CudnnGraph> describe(int architecture, const Call& call) {
  auto graph = std::make_unique<CudnnGraph>();
  graph->set_sm_version(architecture)
      .set_io_data_type(fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const CudnnSlice& slice = call.slice;
  const CudnnTensor query = input(*graph, kQuery, slice.query);
  const CudnnTensor key = input(*graph, kKey, slice.key);
  const CudnnTensor value = input(*graph, kValue, slice.value);

  if (call.kind == Call::Kind::forward) {
    fe::graph::SDPA_attributes options;
    options.set_name("attention").set_attn_scale(call.scale).set_causal_mask(true).set_generate_stats(true);
    const auto [out, log_sum_exp] = graph->sdpa(query, key, value, options);
    output(out, kOut, slice.out);
    output(log_sum_exp, kLogSumExp, slice.log_sum_exp);
    return graph;
  }
  fe::graph::SDPA_backward_attributes options;
  options.set_name("attention_backward").set_attn_scale(call.scale).set_causal_mask(true);
  options.set_deterministic_algorithm(call.kind == Call::Kind::backward);
  const auto [d_query, d_key, d_value] =
      graph->sdpa_backward(query, key, value, input(*graph, kOut, slice.out), input(*graph, kDOut, slice.out),
                           input(*graph, kLogSumExp, slice.log_sum_exp), options);
  output(d_query, kDQuery, slice.query);
  output(d_key, kDKey, slice.key);
  output(d_value, kDValue, slice.value);
  return graph;
}

void validate(CudnnGraph& graph) { check(graph.validate(), "checking attention's graph"); }

// Takes the first of the heuristic's engines that builds within the workspace. Nothing is timed, so it is always the
// same one.
void build(CudnnGraph& graph, cudnnHandle_t handle, int64_t workspace_bytes) {
  validate(graph);
  check(graph.build_operation_graph(handle), "building attention's graph");
  check(graph.create_execution_plans({fe::HeurMode_t::A}), "listing its engines for attention");
  const std::string looking = "looking for an attention engine that fits in " + format_bytes(workspace_bytes);
  graph.deselect_workspace_greater_than(workspace_bytes);
  check(graph.check_support(), looking);
  check(graph.build_plans(), looking);
  // That limit leaves out the frontend's own part.
  int64_t needed = 0;
  check(graph.get_workspace_size(needed), looking);
  if (needed <= workspace_bytes) return;
  check({fe::error_code_t::GRAPH_NOT_SUPPORTED, "the best needs " + format_bytes(needed)}, looking);
}

template <class T>
void* start_of(const CudnnView& view, const T* buffer) {
  return const_cast<T*>(buffer) + view.start;
}

// What both directions touch.
template <class Args>
Pointers forward_pointers(const CudnnSlice& slice, const Args& args) {
  ensure(args.first_visible == nullptr, "cuDNN takes no packed rows");
  return {{kQuery, start_of(slice.query, args.qkv)},
          {kKey, start_of(slice.key, args.qkv)},
          {kValue, start_of(slice.value, args.qkv)},
          {kOut, start_of(slice.out, args.out)},
          {kLogSumExp, start_of(slice.log_sum_exp, args.log_sum_exp)}};
}

}  // namespace

const CudnnSearch& find_cudnn() {
  static const CudnnSearch found = open_cudnn();
  return found;
}

struct Cudnn::State {
  ~State() {
    graphs.clear();
    if (handle != nullptr) fe::detail::destroy_handle(handle);
  }

  void run(const Context& context, const Call& call, Pointers pointers, std::byte* workspace) {
    require_cudnn();
    if (handle == nullptr) check(fe::detail::create_handle(&handle), "starting");
    auto found = graphs.find(call);
    if (found == graphs.end()) {
      std::unique_ptr<CudnnGraph> graph = describe(context.machine.architecture, call);
      build(*graph, handle, call.workspace_bytes);
      found = graphs.emplace(call, std::move(graph)).first;
    }
    check(fe::detail::set_stream(handle, context.stream), "choosing a stream");
    check(found->second->execute(handle, pointers, workspace), "starting attention");
  }

  cudnnHandle_t handle = nullptr;
  std::map<Call, std::unique_ptr<CudnnGraph>> graphs;
};

Cudnn::Cudnn() : state_(std::make_unique<State>()) {}
Cudnn::~Cudnn() = default;

void Cudnn::attention(const Context& context, const op::Attention<Bf16>& args) {
  const Call call = forward_call(args.shape);
  state_->run(context, call, forward_pointers(call.slice, args), args.scratch);
}

void Cudnn::attention_backward(const Context& context, const op::AttentionBackward<Bf16>& args) {
  for (const Call& call : backward_calls(args.shape)) {
    const CudnnSlice& slice = call.slice;
    Pointers pointers = forward_pointers(slice, args);
    pointers.insert({{kDOut, start_of(slice.out, args.d_out)},
                     {kDQuery, start_of(slice.query, args.d_qkv)},
                     {kDKey, start_of(slice.key, args.d_qkv)},
                     {kDValue, start_of(slice.value, args.d_qkv)}});
    state_->run(context, call, std::move(pointers), args.scratch);
  }
}

void validate_cudnn_graphs(int architecture, const AttentionShape& shape) {
  require_cudnn();
  for (const Call& call : distinct_calls(shape)) validate(*describe(architecture, call));
}

void compile_cudnn_graphs(int architecture, const AttentionShape& shape, const std::string& card) {
  require_cudnn();
  const auto properties = std::make_shared<fe::DeviceProperties>();
  check(properties->deserialize({card.begin(), card.end()}), "reading a card's description");
  for (const Call& call : distinct_calls(shape)) {
    build(describe(architecture, call)->set_device_properties(properties), nullptr, call.workspace_bytes);
  }
}

}  // namespace snug::cuda
