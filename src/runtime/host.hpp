// The machine that snug runs on: its cores and its memory.
#pragma once

#include <filesystem>
#include <string>

#include "runtime/device.hpp"

namespace snug {

// Where the kernel's files are. Tests give a folder of their own.
struct SystemFiles {
  std::filesystem::path proc = "/proc";
  std::filesystem::path cgroup = "/sys/fs/cgroup";
};

std::string host_cpu_name();

// A '1' for each CPU that this process may use, and a '0' for each that it may not.
std::string allowed_cpus();
// Whether this process may use only one core, on a machine that has more.
bool is_bound_to_one_core();

// How many processes, this one included, share its cores, and how many share its cgroup's quota.
struct Sharing {
  int of_cores = 1, of_quota = 1;
};

// OMP_NUM_THREADS if it is set; else its share of the physical cores that this process may use, within its cgroup's
// quota.
int host_threads(const SystemFiles& files = {}, const Sharing& sharing = {});

// What this process can still take: the machine's available memory, or less under the limit of a cgroup.
int64_t host_free_bytes(const SystemFiles& files = {});

// The most that this process has had in memory.
int64_t peak_resident_bytes();

// Page-aligned zeros, which take no memory until they are written.
Memory allocate_host(int64_t bytes);

}  // namespace snug
