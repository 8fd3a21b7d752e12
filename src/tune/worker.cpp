// The worker reads its trials from standard input. On a pipe it says whether its card computes results, and then sends
// each trial's result. In between it marks the start and end of each launch, during which the driver or a library may
// compile for minutes. All that it prints goes to a file, from which the cause of a crash is read.
#include "tune/worker.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "base/log.hpp"
#include "runtime/cpu_device.hpp"
#include "runtime/cuda_device.hpp"
#include "runtime/host.hpp"
#include "tune/wire.hpp"

namespace snug {
namespace {

constexpr int kAnswers = 3;  // the pipe, in the worker
// Waits are counted in slices, so that time in which the job was suspended does not count.
constexpr int kSliceMilliseconds = 20;
constexpr double kOpeningSeconds = 300, kLoadingSeconds = 900, kEndingSeconds = 120;
// These stand in the place of a message's length.
constexpr size_t kLoadingBegins = SIZE_MAX, kLoadingEnds = SIZE_MAX - 1;

int64_t slices_in(double seconds) { return static_cast<int64_t>(seconds * 1000 / kSliceMilliseconds); }

// Looks for the phrases with which CUDA, cuBLASLt and cuDNN report that their own allocations failed.
bool tells_of_no_memory(std::string_view message) {
  constexpr std::array kPhrases = {"cudaErrorMemoryAllocation", "allocation failed", "ALLOC_FAILED",
                                   "ALLOCATION_FAILED"};
  return std::any_of(kPhrases.begin(), kPhrases.end(),
                     [&](const char* phrase) { return message.find(phrase) != std::string_view::npos; });
}

class Descriptor {
 public:
  // Moves the descriptor above those that the worker is given (0 to kAnswers), so that dup2 cannot overwrite it.
  explicit Descriptor(int opened) : number_(opened < 0 ? -1 : fcntl(opened, F_DUPFD_CLOEXEC, kAnswers + 1)) {
    if (number_ < 0) run_failed("could not open a file: {}", std::strerror(errno));
    close(opened);
  }
  Descriptor(Descriptor&&) = delete;
  ~Descriptor() { close(number_); }
  operator int() const { return number_; }

 private:
  int number_;
};

void write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) run_failed("could not write: {}", std::strerror(errno));
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

std::string content_of_file(int file) {
  struct stat status {};
  std::string content(fstat(file, &status) == 0 ? status.st_size : 0, '\0');
  content.resize(std::max<ssize_t>(pread(file, content.data(), content.size(), 0), 0));
  return content;
}

// Sends a message to the parent process, prefixed by its length.
template <class T>
void answer(const T& value) {
  std::string message, framed;
  wire::write(message, value);
  wire::write(framed, message);
  write_all(kAnswers, framed);
}

void mark_loading(bool is_loading) {
  std::string mark;
  wire::write(mark, is_loading ? kLoadingBegins : kLoadingEnds);
  write_all(kAnswers, mark);
}

class Worker {
 public:
  explicit Worker(std::span<const Trial> trials) : output_(memfd_create("snug output", MFD_CLOEXEC)) {
    const Descriptor input(memfd_create("snug trials", MFD_CLOEXEC));
    std::string bytes;
    wire::write(bytes, trials);
    write_all(input, bytes);
    std::array ends = {-1, -1};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) run_failed("could not open a pipe: {}", std::strerror(errno));
    answers_.emplace(ends[0]);
    const Descriptor far_end(ends[1]);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&actions, far_end, kAnswers);
    std::string name = "/proc/self/exe", command(kWorkerCommand);
    const std::array<char*, 3> arguments = {name.data(), command.data(), nullptr};
    const int error = posix_spawn(&id_, name.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) run_failed("could not start a process: {}", std::strerror(error));
  }
  Worker(Worker&&) = delete;
  ~Worker() { end(0); }

  // Nothing if the worker exits or runs out of time first. Loading kernels has a time limit of its own.
  template <class T>
  std::optional<T> receive(double seconds) {
    size_t size = 0;
    int64_t slices = slices_in(seconds);
    int64_t loading_slices = slices_in(kLoadingSeconds);
    do {
      if (!read_exactly(&size, sizeof size, is_loading_ ? loading_slices : slices)) return std::nullopt;
      is_loading_ = size == kLoadingBegins;
    } while (size >= kLoadingEnds);
    std::string message(size, '\0');
    if (!read_exactly(message.data(), size, slices)) return std::nullopt;
    std::string_view bytes = message;
    T value{};
    wire::read(bytes, value);
    return value;
  }

  // Why receive() gave nothing.
  TrialResult failure(KernelVariant variant, double seconds) {
    using enum TrialResult::Outcome;
    if (!has_closed_)
      return {variant, hung, fmt::format("it gave no answer in {:g} s", is_loading_ ? kLoadingSeconds : seconds)};
    const int status = end(kEndingSeconds);
    if (WIFSIGNALED(status)) {
      const int signal = WTERMSIG(status);
      const bool is_own =
          signal == SIGSEGV || signal == SIGBUS || signal == SIGABRT || signal == SIGFPE || signal == SIGILL;
      return {variant, is_own ? crashed : untried, fmt::format("{}. {}", strsignal(signal), last_line())};
    }
    const bool lacked_memory =
        WEXITSTATUS(status) == static_cast<int>(ExitStatus::does_not_fit) || tells_of_no_memory(last_line());
    return {variant, lacked_memory ? untried : crashed, last_line()};
  }

 private:
  bool read_exactly(void* to, size_t size, int64_t& slices) {
    for (size_t done = 0; done < size;) {
      pollfd pipe{.fd = *answers_, .events = POLLIN};
      if (poll(&pipe, 1, kSliceMilliseconds) <= 0) {
        if (--slices <= 0) return false;
        continue;
      }
      const ssize_t count = read(pipe.fd, static_cast<char*>(to) + done, size - done);
      has_closed_ = count <= 0;
      if (has_closed_) return false;
      done += count;
    }
    return true;
  }

  // Kills the worker unless it exits within `seconds`, and waits until the driver has let go of it.
  int end(double seconds) {
    if (has_ended_within(seconds)) return *status_;
    kill(id_, SIGKILL);
    if (!has_ended_within(kEndingSeconds)) {
      log::warn("process {}, which tried the kernels, does not end, and still holds the card. Check `nvidia-smi`.",
                id_);
      status_ = SIGKILL;
    }
    return *status_;
  }

  bool has_ended_within(double seconds) {
    for (int64_t slices = slices_in(seconds); !status_; --slices) {
      if (int status = 0; waitpid(id_, &status, WNOHANG) != 0) {
        status_ = status;
      } else if (slices > 0) {
        poll(nullptr, 0, kSliceMilliseconds);
      } else {
        return false;
      }
    }
    return true;
  }

  std::string last_line() const {
    std::string text = content_of_file(output_);
    text.erase(text.find_last_not_of(".\n") + 1);
    return text.substr(text.rfind('\n') + 1);
  }

  Descriptor output_;
  std::optional<Descriptor> answers_;
  pid_t id_ = 0;
  bool has_closed_ = false, is_loading_ = false;
  std::optional<int> status_;
};

void serve() {
  const std::string input = content_of_file(STDIN_FILENO);
  std::string_view bytes = input;
  std::vector<Trial> trials;
  wire::read(bytes, trials);
  const CudaSearch card = find_cuda();
  if (!card.device) run_failed("{}", card.why_not);
  const bool has_results = gives_results(*card.device);
  answer(has_results);
  const std::unique_ptr<Device> cpu = open_cpu(std::min(host_threads(), 4));
  for (size_t index = 0; has_results && index < trials.size(); ++index)
    answer(run_trial(trials[index], *card.device, *cpu, mark_loading));
}

}  // namespace

void serve_as_kernel_worker() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);  // the thread that started it had the stop signals blocked
  const rlimit no_core_file{};
  setrlimit(RLIMIT_CORE, &no_core_file);
  try {
    serve();
  } catch (const std::exception&) {
    const Error error = current_error();
    fmt::print(stderr, "{}\n", error.what());
    std::_Exit(static_cast<int>(error.status()));
  }
  std::_Exit(0);
}

std::optional<std::vector<TrialResult>> run_in_workers(std::span<const Trial> trials, double timeout_s) {
  std::vector<TrialResult> results;
  try {
    while (results.size() < trials.size()) {
      Worker worker(trials.subspan(results.size()));
      const std::optional<bool> has_results = worker.receive<bool>(kOpeningSeconds);
      if (!has_results)
        run_failed("a second process could not open the card: {}", worker.failure({}, kOpeningSeconds).why);
      if (!*has_results) return std::nullopt;
      for (const Trial& trial : trials.subspan(results.size())) {
        const double limit_s = timeout_s * static_cast<double>(std::max<size_t>(1, trial.real.size()));
        const std::optional<TrialResult> result = worker.receive<TrialResult>(limit_s);
        results.push_back(result ? *result : worker.failure(trial.variant, limit_s));
        if (!result) break;
      }
    }
  } catch (const Error& error) {
    for (const Trial& trial : trials.subspan(results.size()))
      results.push_back({trial.variant, TrialResult::Outcome::untried, error.what()});
  }
  return results;
}

}  // namespace snug
