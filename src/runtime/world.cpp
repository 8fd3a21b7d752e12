#include "runtime/world.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "base/log.hpp"
#include "runtime/mpi_wait.hpp"
#include "runtime/watchdog.hpp"

namespace snug {
namespace {

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

// The number of ranks that the launcher says it started, or 0. SLURM_NTASKS would not do: a plain batch script has it.
int launched_ranks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const char* value = std::getenv(name)) return std::atoi(value);
  }
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  if (tasks == nullptr) return 0;
  // `srun --pty` has a shell in one of its tasks. The tasks of an srun from that shell inherit its variables.
  return is_set("SLURM_PTY_PORT") && isatty(STDIN_FILENO) != 0 ? 1 : std::atoi(tasks);
}

// MPI may abort in place of returning, so this comes before it starts.
void warn_of_srun_without_pmi() {
  constexpr std::array kSigns = {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK", "PMI_FD"};
  const char* task = std::getenv("SLURM_PROCID");
  if (std::any_of(kSigns.begin(), kSigns.end(), is_set) || (task != nullptr && std::atoi(task) != 0)) return;
  log::warn("srun has given MPI no way to join its tasks. If MPI fails to start, use `srun --mpi=pmix`.");
}

// The environment may only be changed before MPI and CUDA start threads that read it.
void set_up_libraries() {
  setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);  // a collective shares its core with the compute
  // Or NCCL may sum in another way in a graph than outside it, or from call to call, and a resume would lose its bits.
  setenv("NCCL_GRAPH_REGISTER", "0", 0);
  setenv("NCCL_NVLS_ENABLE", "0", 0);
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);  // or it takes buffers in the first step, when the arena has the memory
  setenv("NCCL_COMM_BLOCKING", "1", 1);    // snug takes no call that is still in progress
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

int64_t reduce(int64_t value, MPI_Op how) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, how, MPI_COMM_WORLD, &request);
  wait_asleep(request);
  return value;
}

}  // namespace

World::World() : nodes_{host_name()} {}
World::World(World&&) noexcept = default;
World::~World() = default;

World World::from_launcher() {
  World world;
  const int launched = launched_ranks();
  if (launched != 1 && (launched != 0 || is_set("PMIX_RANK"))) world.join(launched);
  std::vector<std::string> names(world.size_);
  for (int rank = 0; rank < world.size_; ++rank) names[rank] = world.name_of(rank);
  world.watchdog_ = std::make_unique<Watchdog>(world.rank_, std::move(names));
  return world;
}

void World::join(int launched) {
  warn_of_srun_without_pmi();
  set_up_libraries();
  int support = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &support);
  uses_mpi_ = true;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  if (size_ < launched) {
    bad_input(
        "the launcher started {} tasks, but MPI joined only {}, so each would train alone. Use `srun --mpi=pmix`, "
        "or the mpirun of the MPI that snug was built with.",
        launched, size_);
  }
  if (size_ == 1) return;
  if (support != MPI_THREAD_MULTIPLE) bad_input("this MPI was built without MPI_THREAD_MULTIPLE, which snug needs.");

  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_rank(node, &local_rank_);
  MPI_Comm_size(node, &local_size_);
  MPI_Comm_free(&node);
  nodes_ = all_gather(host_name());
}

std::string World::name_of(int rank) const { return fmt::format("rank {} (on {})", rank, nodes_[rank]); }

std::vector<std::string> World::all_gather(std::string_view text) const {
  if (size_ == 1) return {std::string(text)};
  meet_asleep(MPI_COMM_WORLD);
  const auto length = static_cast<int>(text.size());
  std::vector<int> lengths(size_), starts(size_);
  MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, MPI_COMM_WORLD);
  std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
  std::string all(starts.back() + lengths.back(), '\0');
  MPI_Allgatherv(text.data(), length, MPI_BYTE, all.data(), lengths.data(), starts.data(), MPI_BYTE, MPI_COMM_WORLD);
  std::vector<std::string> texts(size_);
  for (int rank = 0; rank < size_; ++rank) texts[rank] = all.substr(starts[rank], lengths[rank]);
  return texts;
}

int64_t World::sum(int64_t value) const { return size_ == 1 ? value : reduce(value, MPI_SUM); }
int64_t World::least(int64_t value) const { return size_ == 1 ? value : reduce(value, MPI_MIN); }

void World::send(int from, int to, std::span<float> values) const {
  if (from == to || (rank_ != from && rank_ != to)) return;
  const auto count = static_cast<int>(values.size());
  MPI_Request request = MPI_REQUEST_NULL;
  // Synchronous, so that pieces cannot pile up in the receiver's memory.
  rank_ == to ? MPI_Irecv(values.data(), count, MPI_FLOAT, from, 0, MPI_COMM_WORLD, &request)
              : MPI_Issend(values.data(), count, MPI_FLOAT, to, 0, MPI_COMM_WORLD, &request);
  wait_asleep(request);
}

void World::broadcast(std::span<float> values) const {
  if (size_ == 1) return;
  meet_asleep(MPI_COMM_WORLD);
  MPI_Bcast(values.data(), static_cast<int>(values.size()), MPI_FLOAT, 0, MPI_COMM_WORLD);
}

void World::finish() {
  if (!uses_mpi_) return;
  meet_asleep(MPI_COMM_WORLD);
  if (watchdog_) watchdog_->stop();
  MPI_Finalize();
  watchdog_.reset();  // MPI may read its last messages until now
  uses_mpi_ = false;
}

void World::guard(const std::function<void()>& work) const {
  try {
    work();
  } catch (...) {
    if (size_ == 1) throw;
    watchdog_->fail(current_error());
  }
}

void World::in_step(const std::function<void()>& work) const {
  if (!watchdog_) return work();
  if (size_ > 1) meet_asleep(MPI_COMM_WORLD);
  watchdog_->set_stepping(true);
  guard(work);
  if (size_ > 1) meet_asleep(MPI_COMM_WORLD);
  watchdog_->set_stepping(false);
}

void World::off_the_clock(const std::function<void()>& work) const {
  if (!watchdog_ || size_ > 1) return work();
  watchdog_->set_stepping(false);
  work();
  watchdog_->set_stepping(true);
}

std::string mpi_version() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  MPI_Get_library_version(text, &length);
  const std::string version = text;
  return version.substr(0, version.find_first_of(",\n"));
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ExitStatus::does_not_fit, "the host is out of memory."};
  } catch (const std::exception& error) {
    return {ExitStatus::failed, error.what()};
  }
}

}  // namespace snug
