// NCCL's functions. A collective is two pieces of work on its stream: one posts this rank's data, and the other, behind
// a gate, makes the result from everyone's.
#include <algorithm>
#include <atomic>
#include <map>
#include <memory>

#include "gpusim/nccl/collective.hpp"
#include "gpusim/runtime/device.hpp"

using namespace gpusim;

// Queued work shares it, and so may outlast its handle. The device's lock guards all but the mesh and the error.
struct ncclComm {
  ncclComm(const Member& member, const std::vector<Connection>& connections)
      : self(member), mesh(connections, [] { device().scheduler.wake(); }) {}

  const Member self;
  Mesh mesh;
  std::atomic<ncclResult_t> error = ncclSuccess;  // after one, it is only good for an abort
  uint64_t enqueued = 0;
  std::deque<Clock> posts;  // those that serve() has yet to see to
  WorkId last;
  Clock end;  // just after `last`
  bool finalized = false;
  std::shared_ptr<char> held_by_graphs = std::make_shared<char>();  // each captured collective has a copy
};

namespace {

using Communicator = std::shared_ptr<ncclComm>;
using Kind = Collective::Kind;

struct Registry {
  std::mutex mutex;
  std::map<ncclComm_t, Communicator> live;
  std::string last_error;
};

Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

ncclResult_t refuse(ncclResult_t result, std::string reason) {
  const std::lock_guard lock(registry().mutex);
  registry().last_error = std::move(reason);
  return result;
}

// What a call returns in place of doing its work. An error is fatal to its communicator.
ncclResult_t refusing_result(const char* name, std::optional<Failure::How> failure, ncclComm* comm = nullptr) {
  if (comm != nullptr && comm->error != ncclSuccess) return comm->error;
  if (availability() != cudaSuccess) return refuse(ncclUnhandledCudaError, cudaGetErrorString(availability()));
  if (failure != Failure::How::error) return ncclSuccess;
  if (comm != nullptr) comm->error = ncclSystemError;
  return refuse(ncclSystemError, fmt::format("{} lost a socket", name));
}

// For a collective that is never to end: its gate opens only on an abort.
std::function<bool()> stuck_gate(const Communicator& comm, std::optional<Failure::How> failure) {
  if (!failure) return {};
  return [comm, failure] {
    if (failure == Failure::How::async) comm->error = refuse(ncclRemoteError, "a link has gone down");
    return comm->mesh.is_closed();
  };
}

enum class Handle { kKeep, kRetire };

Communicator find(const char* name, ncclComm_t handle, Handle fate = Handle::kKeep) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().live.find(handle);
  if (found == registry().live.end())
    stop(fmt::format("{:#x} is not a live communicator\n  in {}", address_of(handle), name));
  Communicator comm = found->second;
  if (fate == Handle::kRetire) registry().live.erase(found);
  return comm;
}

// A card runs its queue whatever its host is doing, so another rank must not have to wait for this host to synchronise.
void serve(const Communicator& comm) {
  for (uint64_t round = 0; comm->mesh.wait_until_wanted(round); ++round) {
    locked_call("a collective that another rank waits for", [&](Device& card) {
      card.scheduler.run_until(comm->posts.front());
      comm->posts.pop_front();
    });
  }
}

void queue_on(Device& card, size_t stream, const Communicator& comm, Collective collective,
              const std::function<bool()>& gate) {
  const char* name = collective.name();
  if (comm->finalized) fail("the communicator has been finalized");
  collective.number = comm->enqueued++;
  Scheduler& scheduler = card.scheduler;
  if (!comm->last.is_before(scheduler.position(stream))) {
    fail("unordered collectives: nothing orders this one, on stream {}, after {} on stream {}", stream, comm->last.name,
         comm->last.stream);
  }
  scheduler.enqueue(
      stream, name, [&card, comm, collective] { comm->mesh.post(collective.start(card.memory)); }, gate);
  if (collective.ranks > 1) comm->posts.push_back(scheduler.position(stream));
  const auto finish = [&card, comm, collective] {
    card.scheduler.write_pinned({collective.to, collective.to + collective.output_bytes()},
                                [&] { collective.finish(card.memory, comm->mesh.collect()); });
  };
  comm->last = scheduler.enqueue(stream, name, finish, [comm] { return comm->mesh.can_collect(); });
  comm->end = scheduler.position(stream);
  comm->mesh.promise();
  CollectiveCounts& counts = card.rank_counts.collectives[name];
  ++counts.calls;
  counts.bytes += std::max(collective.input_bytes(), collective.output_bytes());
}

ncclResult_t enqueue(Collective collective, ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  const Communicator comm = find(collective.name(), handle);
  const std::optional<Failure::How> failure = enter_call(collective.name(), true);
  if (const ncclResult_t result = refusing_result(collective.name(), failure, comm.get())) return result;
  card_call(collective.name(), [&](Device& card) {
    collective.rank = comm->self.rank;
    collective.ranks = comm->self.ranks;
    collective.is_captured = card.is_capturing(stream);
    collective.check(card.memory, op);
    card.submit(stream, [&card, comm, collective, gate = stuck_gate(comm, failure),
                         held = comm->held_by_graphs](size_t on) { queue_on(card, on, comm, collective, gate); });
  });
  return ncclSuccess;
}

void finalize(const char* name, ncclComm& comm) {
  card_call(name, [&](Device& card) {
    if (comm.held_by_graphs.use_count() > 1) fail("NCCL would wait forever: a graph still holds this communicator");
    comm.finalized = true;
    card.scheduler.run_until(comm.end);
  });
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = settings().nccl_version;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess:
      return "no error";
    case ncclUnhandledCudaError:
      return "unhandled cuda error";
    case ncclSystemError:
      return "unhandled system error";
    case ncclInvalidArgument:
      return "invalid argument";
    case ncclInvalidUsage:
      return "invalid usage";
    case ncclRemoteError:
      return "remote process exited or there was a network error";
  }
  return "unknown result code";
}

const char* ncclGetLastError(ncclComm_t) {
  thread_local std::string copy;
  const std::lock_guard lock(registry().mutex);
  copy = registry().last_error;
  return copy.c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  if (enter_call(__func__) == Failure::How::error) return refusing_result(__func__, Failure::How::error);
  *id = {};
  new_meeting_place().copy(id->internal.data(), id->internal.size() - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank) {
  *handle = nullptr;
  if (const ncclResult_t result = refusing_result(__func__, enter_call(__func__))) return result;
  if (rank < 0 || rank >= ranks)
    return refuse(ncclInvalidArgument, fmt::format("there is no rank {} of {}", rank, ranks));
  if (id.internal.front() != '/' || id.internal.back() != '\0')
    return refuse(ncclInvalidArgument, "the id is not from ncclGetUniqueId");
  const Member self = card_call(__func__, [&](Device& card) {
    if (ranks > 1) card.rank_counts.rank = rank;
    return Member{rank, ranks, settings().visible_cards[card.ordinal]};
  });
  std::vector<Connection> connections;
  try {
    connections = meet(id.internal.data(), self);
  } catch (const Fault& fault) {
    stop(fmt::format("{}\n  in {}", fault.message, __func__));
  }
  const auto comm = std::make_shared<ncclComm>(self, connections);
  std::map<int, int> rank_of_card;
  for (int other = 0; other < ranks; ++other) {
    const int first = rank_of_card.try_emplace(connections[other].card, other).first->second;
    if (first == other) continue;
    comm->mesh.close();
    return refuse(ncclInvalidUsage,
                  fmt::format("ranks {} and {} are both on card {}", first, other, connections[other].card));
  }
  if (ranks > 1) std::thread(serve, comm).detach();
  const std::lock_guard lock(registry().mutex);
  *handle = comm.get();
  registry().live[*handle] = comm;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  const Communicator comm = find(__func__, handle);
  if (enter_call(__func__) == Failure::How::error) refusing_result(__func__, Failure::How::error, comm.get());
  const std::optional<int> lost = comm->mesh.lost_rank();
  *error = lost ? refuse(ncclRemoteError, fmt::format("rank {} closed its connection", *lost)) : comm->error.load();
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  if (enter_call(__func__) == Failure::How::error) return refusing_result(__func__, Failure::How::error);
  if (handle != nullptr) find(__func__, handle, Handle::kRetire)->mesh.close();
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  const Communicator comm = find(__func__, handle);
  if (const ncclResult_t result = refusing_result(__func__, enter_call(__func__), comm.get())) return result;
  finalize(__func__, *comm);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  if (handle == nullptr) return ncclSuccess;
  if (const ncclResult_t result = refusing_result(__func__, enter_call(__func__))) return result;
  const Communicator comm = find(__func__, handle, Handle::kRetire);
  finalize(__func__, *comm);
  comm->mesh.say_farewell();
  comm->mesh.close();
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t handle, cudaStream_t stream) {
  return enqueue({Kind::kAllReduce, address_of(from), address_of(to), count, type}, op, handle, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t handle, cudaStream_t stream) {
  return enqueue({Kind::kReduceScatter, address_of(from), address_of(to), count, type}, op, handle, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t handle,
                           cudaStream_t stream) {
  return enqueue({Kind::kAllGather, address_of(from), address_of(to), count, type}, ncclSum, handle, stream);
}
