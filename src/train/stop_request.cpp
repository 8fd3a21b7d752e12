#include "train/stop_request.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "base/error.hpp"

namespace snug {
namespace {

// What a closed terminal, a scheduler, a timer or a limit on CPU time sends. SIGQUIT is left to end the process at
// once.
constexpr std::array kJobSignals = {SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};

std::atomic<bool> is_requested = false;
static_assert(std::atomic<bool>::is_always_lock_free);

void handle(int signal, void (*handler)(int), int flags = 0) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | flags;
  sigaction(signal, &action, nullptr);
}

bool is_ignored(int signal) {
  struct sigaction action {};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

void handle_job_signals(void (*handler)(int)) {
  // nohup starts a program with SIGHUP ignored. That is looked up only once, since MPI's plug-ins may set a handler.
  static const bool is_under_nohup = is_ignored(SIGHUP);
  for (const int signal : kJobSignals) handle(signal, signal == SIGHUP && is_under_nohup ? SIG_IGN : handler);
}

}  // namespace

void give_stop_signals_a_thread() {
  std::thread([] {
    for (;;) pause();
  }).detach();
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  for (const int signal : kJobSignals) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);  // and later threads inherit it
}

void exit_on_stop_signals() {
  handle_job_signals([](int) { std::_Exit(static_cast<int>(ExitStatus::stopped)); });
  handle(SIGXFSZ, SIG_IGN);  // so that a file size limit is an error with a message
}

void note_stop_signals() {
  const auto note = [](int) { is_requested = true; };
  handle(SIGINT, note, static_cast<int>(SA_RESETHAND));
  // Ctrl-C on `snug train 2>&1 | tee` ends the reader too, and the next line of progress would kill the run unsaved.
  handle(SIGPIPE, note);
  handle_job_signals(note);
}

bool is_stop_requested() { return is_requested; }

}  // namespace snug
