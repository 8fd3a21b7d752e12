// The runtime's calls that capture and launch graphs.
#include <set>

#include "gpusim/runtime/device.hpp"

using namespace gpusim;

struct CUgraph_st {
  Graph graph;
};

struct CUgraphExec_st {
  Graph graph;
  Clock end;            // of its latest launch
  uint64_t memory = 0;  // the address of what --graph-memory makes it take
};

namespace {

template <class Object>
std::set<Object*>& live_graphs() {
  static auto& graphs = *new std::set<Object*>;
  return graphs;
}

template <class Object>
Object& live_graph(Object* handle) {
  if (!live_graphs<Object>().contains(handle)) fail("{:#x} is not a live graph", address_of(handle));
  return *handle;
}

template <class Object>
void destroy_graph(Object& graph) {
  live_graphs<Object>().erase(&graph);
  delete &graph;
}

// The launches on one stream never overlap, so they can share these.
size_t stream_of_branch(Scheduler& scheduler, size_t origin, size_t branch) {
  static auto& streams = *new std::map<std::pair<size_t, size_t>, size_t>;
  if (branch == 0) return origin;
  const auto [entry, is_new] = streams.try_emplace({origin, branch});
  if (is_new) entry->second = scheduler.create_stream(false);
  return entry->second;
}

// Each branch gets a stream, so the nodes are ordered and checked as any other work is.
void launch_graph(Scheduler& scheduler, const Graph& graph, size_t origin) {
  std::vector<size_t> streams;
  for (size_t branch = 0; branch < graph.branches; ++branch) {
    streams.push_back(stream_of_branch(scheduler, origin, branch));
    scheduler.wait(streams.back(), scheduler.position(origin));
  }
  std::vector<std::vector<Clock>> ends(graph.branches);  // of each node, by branch
  for (const Graph::Node& node : graph.nodes) {
    const size_t stream = streams[node.branch];
    for (size_t branch = 0; branch < graph.branches; ++branch) {
      if (node.after[branch] > 0) scheduler.wait(stream, ends[branch][node.after[branch] - 1]);
    }
    node.command(stream);
    ends[node.branch].push_back(scheduler.position(stream));
  }
  for (const size_t stream : streams) scheduler.wait(origin, scheduler.position(stream));
}

}  // namespace

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return runtime_call(__func__, [&](Device& card) {
    const size_t stream = card.stream(handle);
    if (stream == kLegacyStream) fail("capture rule broken: it cannot begin on the default stream");
    card.captures.begin(stream, mode);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return runtime_call(__func__, [&](Device& card) {
    *graph = nullptr;
    const std::shared_ptr<Capture> capture = card.captures.take(card.any_stream(handle));
    if (capture->is_invalidated()) return cudaErrorStreamCaptureInvalidated;
    live_graphs<CUgraph_st>().insert(*graph = new CUgraph_st{capture->end()});
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return runtime_call(__func__, [&](Device&) {
    if (flags != 0 && flags != cudaGraphInstantiateFlagUseNodePriority) fail("unknown flags {:#x} for a graph", flags);
    live_graphs<CUgraphExec_st>().insert(*executable = new CUgraphExec_st{live_graph(graph).graph, {}});
  });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t handle, cudaStream_t stream) {
  return runtime_call(__func__, [&](Device& card) {
    CUgraphExec_st& executable = live_graph(handle);
    card.stream(stream);
    const uint64_t bytes = settings().graph_bytes;
    if (bytes == 0 || executable.memory != 0) return cudaSuccess;
    if (!card.memory.has_room_on_device(bytes)) return cudaErrorMemoryAllocation;
    executable.memory = card.memory.allocate(Origin::kDevice, bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t stream) {
  return runtime_call(__func__, [&](Device& card) {
    CUgraphExec_st& executable = live_graph(handle);
    const size_t origin = card.stream(stream);
    card.scheduler.wait(origin, executable.end);
    launch_graph(card.scheduler, executable.graph, origin);
    executable.end = card.scheduler.position(origin);
    ++card.rank_counts.graph_launches;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call(__func__, [&](Device&) { destroy_graph(live_graph(graph)); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t handle) {
  return runtime_call(__func__, [&](Device& card) {
    CUgraphExec_st& executable = live_graph(handle);
    if (executable.memory != 0) card.memory.release(Origin::kDevice, executable.memory);
    destroy_graph(executable);
  });
}
