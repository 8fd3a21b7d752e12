#include "runtime/cuda_graph.hpp"

#include <memory>

#include "kernels/cuda/check.hpp"

namespace snug {
namespace {

// A capture on `main`, from which `side` is forked.
class StreamCapture {
 public:
  using Graph = std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)>;

  StreamCapture(cudaStream_t main, cudaStream_t side) : main_(main), side_(side) {}
  StreamCapture(const StreamCapture&) = delete;
  StreamCapture& operator=(const StreamCapture&) = delete;

  // Only ending a capture makes the streams usable again, even if the capture has failed.
  ~StreamCapture() {
    if (is_open_) {
      Graph unwanted{nullptr, cudaGraphDestroy};
      close(unwanted);
    }
    for (cudaEvent_t event : {fork_, join_}) {
      if (event != nullptr) cudaEventDestroy(event);
    }
  }

  void begin() {
    for (cudaEvent_t* event : {&fork_, &join_}) {
      cuda::check(cudaEventCreateWithFlags(event, cudaEventDisableTiming), "creating an event");
    }
    // The default mode would restrict the calls of every thread, NCCL's own among them.
    cuda::check(cudaStreamBeginCapture(main_, cudaStreamCaptureModeThreadLocal), "beginning a capture");
    is_open_ = true;
    cuda::check(order(main_, fork_, side_), "forking a capture");
  }

  Graph end() {
    Graph graph{nullptr, cudaGraphDestroy};
    cuda::check(close(graph), "ending a capture");
    return graph;
  }

 private:
  static cudaError_t order(cudaStream_t earlier, cudaEvent_t event, cudaStream_t later) {
    const cudaError_t status = cudaEventRecord(event, earlier);
    return status != cudaSuccess ? status : cudaStreamWaitEvent(later, event, 0);
  }

  cudaError_t close(Graph& graph) {
    is_open_ = false;
    const cudaError_t joined = order(side_, join_, main_);
    cudaGraph_t captured = nullptr;
    const cudaError_t ended = cudaStreamEndCapture(main_, &captured);
    if (ended == cudaSuccess) graph.reset(captured);
    return ended != cudaSuccess ? ended : joined;
  }

  cudaStream_t main_, side_;
  cudaEvent_t fork_ = nullptr, join_ = nullptr;
  bool is_open_ = false;
};

std::shared_ptr<CUgraphExec_st> instantiate(cudaStream_t main, cudaStream_t side,
                                            const std::function<void()>& enqueue) {
  StreamCapture capture(main, side);
  capture.begin();
  enqueue();
  cudaGraphExec_t made = nullptr;
  // Without the flag, collectives would lose their stream's priority.
  cuda::check(cudaGraphInstantiateWithFlags(&made, capture.end().get(), cudaGraphInstantiateFlagUseNodePriority),
              "instantiating a graph");
  std::shared_ptr<CUgraphExec_st> graph(made, cudaGraphExecDestroy);
  // So that a lack of memory shows now, and not at the first launch.
  cuda::check(cudaGraphUpload(made, main), "uploading a graph");
  return graph;
}

}  // namespace

std::function<void()> capture_graph(cudaStream_t main, cudaStream_t side, const std::function<void()>& enqueue) {
  try {
    return [main, graph = instantiate(main, side, enqueue)] {
      cuda::check(cudaGraphLaunch(graph.get(), main), "launching a graph");
    };
  } catch (...) {
    cudaGetLastError();  // or the next launch would report it
    throw;
  }
}

}  // namespace snug
