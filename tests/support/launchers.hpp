// What comes before snug on a command line. They can be joined: mpirun(2) + simulator().
#pragma once

#include "tests/support/training.hpp"

namespace snug::test {

inline const std::filesystem::path kShortRun = "tests/train/policy.toml";

// `timeout` ends a job that hangs. Naming the transport saves MPI the time to probe for others.
inline Words mpirun(int ranks) {
  return Words{"timeout", "--foreground", "120", "mpirun", "--allow-run-as-root", "--oversubscribe"} +
         Words{"--bind-to", "none", "--mca", "pml", "ob1", "-n", std::to_string(ranks)};
}

// Two ranks that share no network but a pair of virtual cables.
inline Words on_two_nodes() { return Words{"tests/ranks/two_nodes.sh"} + mpirun(2); }

inline bool can_make_nodes() { return Process({"tests/ranks/two_nodes.sh", "true"}).wait().status == 0; }

// Each rank runs these shell commands first. They see its number in $rank, and its command in "$@".
inline Words after_shell(const std::string& commands) {
  return {"sh", "-c", "rank=$OMPI_COMM_WORLD_RANK; " + commands + "; exec \"$@\"", "sh"};
}

}  // namespace snug::test

#define SNUG_NEEDS_SIMULATOR() \
  if (!::snug::test::has_simulator()) GTEST_SKIP() << "built without CUDA"

#define SNUG_NEEDS_TWO_NODES() \
  if (!::snug::test::can_make_nodes()) GTEST_SKIP() << "network namespaces cannot be made here"
