#include "runtime/host.hpp"

#include <omp.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>
#include <vector>

#include "base/error.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

namespace fs = std::filesystem;

// The rest of the first line that starts with `key`.
std::optional<std::string> line_after(const fs::path& file, std::string_view key = "") {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return std::nullopt;
}

// Nothing for "max" and -1, which is how cgroups say "no limit".
std::optional<int64_t> leading_number(const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  char* end = nullptr;
  const int64_t number = std::strtoll(text->c_str(), &end, 10);
  return end == text->c_str() || number < 0 ? std::nullopt : std::optional(number);
}

std::optional<int64_t> number_in(const fs::path& file, std::string_view key = "") {
  return leading_number(line_after(file, key));
}

// This process's cgroups of both versions, and those above them: a limit on any of them holds.
std::vector<fs::path> cgroup_folders(const SystemFiles& files, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream in(files.proc / "self/cgroup");
  for (std::string id, controllers, path;
       std::getline(in, id, ':') && std::getline(in, controllers, ':') && std::getline(in, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    fs::path folder = files.cgroup / controllers;
    folders.push_back(folder);
    for (const fs::path& part : fs::path(path).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

std::optional<int64_t> cgroup_free_bytes(const fs::path& folder) {
  const bool version_2 = fs::exists(folder / "memory.max");
  const std::optional<int64_t> limit = number_in(folder / (version_2 ? "memory.max" : "memory.limit_in_bytes"));
  if (!limit) return std::nullopt;
  int64_t used = number_in(folder / (version_2 ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  // Cached files count as used, but are reclaimed on demand.
  for (const char* cache : {"active_file ", "inactive_file "}) {
    used -= number_in(folder / "memory.stat", std::string(version_2 ? "" : "total_") + cache).value_or(0);
  }
  return std::max<int64_t>(0, *limit - std::max<int64_t>(0, used));
}

std::optional<int64_t> cgroup_cores(const fs::path& folder) {
  const std::optional<std::string> both = line_after(folder / "cpu.max");
  const auto quota = both ? leading_number(both) : number_in(folder / "cpu.cfs_quota_us");
  const auto period =
      both ? leading_number(both->substr(both->find(' ') + 1)) : number_in(folder / "cpu.cfs_period_us");
  if (!quota || period.value_or(0) == 0) return std::nullopt;
  return ceil_div(*quota, *period);
}

// Two threads on one core share its vector units, and slow each other down.
int64_t physical_cores(const std::string& cpus) {
  std::set<std::string> cores;
  for (size_t cpu = 0; cpu < cpus.size(); ++cpu) {
    if (cpus[cpu] != '1') continue;
    const std::string file = fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    cores.insert(line_after(file).value_or(file));
  }
  return std::ssize(cores);
}

}  // namespace

std::string host_cpu_name() { return line_after("/proc/cpuinfo", "model name\t: ").value_or("CPU"); }

std::string allowed_cpus() {
  std::string cpus(CPU_SETSIZE, '0');
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return cpus.replace(0, omp_get_num_procs(), omp_get_num_procs(), '1');
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) cpus[cpu] = CPU_ISSET(cpu, &allowed) ? '1' : '0';
  // With OMP_PROC_BIND, OpenMP has restricted this thread's mask to the first of its places.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int cpu : ids) cpus.at(cpu) = '1';
  }
  return cpus;
}

bool is_bound_to_one_core() {
  return physical_cores(allowed_cpus()) == 1 && physical_cores(std::string(sysconf(_SC_NPROCESSORS_ONLN), '1')) > 1;
}

int host_threads(const SystemFiles& files, const Sharing& sharing) {
  if (std::getenv("OMP_NUM_THREADS") != nullptr) return std::min(omp_get_max_threads(), omp_get_thread_limit());
  int64_t threads = std::min<int64_t>(physical_cores(allowed_cpus()) / sharing.of_cores, omp_get_thread_limit());
  for (const fs::path& folder : cgroup_folders(files, "cpu")) {
    if (const auto quota = cgroup_cores(folder)) threads = std::min(threads, *quota / sharing.of_quota);
  }
  return static_cast<int>(std::max<int64_t>(1, threads));
}

int64_t host_free_bytes(const SystemFiles& files) {
  const std::optional<int64_t> available = number_in(files.proc / "meminfo", "MemAvailable:");
  int64_t bytes = available ? *available * kKiB : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path& folder : cgroup_folders(files, "memory")) {
    bytes = std::min(bytes, cgroup_free_bytes(folder).value_or(bytes));
  }
  return bytes;
}

int64_t peak_resident_bytes() { return number_in("/proc/self/status", "VmHWM:").value_or(0) * kKiB; }

Memory allocate_host(int64_t bytes) {
  if (bytes == 0) return {};
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) {
    does_not_fit("the system refused {} of host memory: {}. Check `ulimit -v`.", format_bytes(bytes),
                 std::strerror(errno));
  }
  madvise(pages, bytes, MADV_HUGEPAGE);  // only a hint: fewer TLB misses
  return {static_cast<std::byte*>(pages), [bytes](std::byte* start) { munmap(start, bytes); }};
}

}  // namespace snug
