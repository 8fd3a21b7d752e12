// The processes of one job, as mpirun or srun started them. Without a launcher it is a world of one, and uses no MPI.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace snug {

class Watchdog;

class World {
 public:
  // A world of one, whatever the environment says.
  World();
  static World from_launcher();
  World(World&&) noexcept;
  ~World();

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_first() const { return rank_ == 0; }
  // Among the ranks on this node.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }
  const std::string& node_of(int rank) const { return nodes_[rank]; }
  // "rank 3 (on node7)"
  std::string name_of(int rank) const;

  // Every rank makes these calls, in the same order, from the thread that made the world.
  std::vector<std::string> all_gather(std::string_view text) const;
  int64_t sum(int64_t value) const;
  int64_t least(int64_t value) const;
  void send(int from, int to, std::span<float> values) const;
  void broadcast(std::span<float> values) const;  // the first rank's
  // Waits for the others to get here too, and leaves the job.
  void finish();

  // If `work` throws in a job of several ranks, the first rank prints the error once and every rank exits with its
  // status. Call it while any object whose destructor waits for other ranks is alive, so that the stack does not unwind
  // through that object.
  void guard(const std::function<void()>& work) const;

  // For work that every rank begins together, and in which a wait past the timeout is a stall. It is guarded.
  void in_step(const std::function<void()>& work) const;

  // For files and the log, inside in_step. A rank that is alone keeps nobody waiting, and may take any time over them.
  void off_the_clock(const std::function<void()>& work) const;

  // Null unless the world is from_launcher().
  Watchdog* watchdog() const { return watchdog_.get(); }

 private:
  void join(int launched);

  int rank_ = 0, size_ = 1, local_rank_ = 0, local_size_ = 1;
  bool uses_mpi_ = false;
  std::vector<std::string> nodes_;
  std::unique_ptr<Watchdog> watchdog_;
};

// What ends the command, for the exception that is being handled.
Error current_error();

// The MPI library's name and release. It needs no launcher.
std::string mpi_version();

}  // namespace snug
