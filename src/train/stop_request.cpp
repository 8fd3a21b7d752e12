#include "train/stop_request.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "base/error.hpp"

namespace snug {
namespace {

std::atomic<bool> is_requested = false;
static_assert(std::atomic<bool>::is_always_lock_free);

void handle(int signal, void (*handler)(int), int flags = 0) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | flags;
  sigaction(signal, &action, nullptr);
}

}  // namespace

void give_stop_signals_a_thread() {
  std::thread([] {
    for (;;) pause();
  }).detach();
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);  // and later threads inherit it
}

void exit_on_stop_signals() {
  for (const int signal : {SIGTERM, SIGUSR1})
    handle(signal, [](int) { std::_Exit(static_cast<int>(ExitStatus::stopped)); });
  handle(SIGXFSZ, SIG_IGN);  // so that a file size limit is an error with a message
}

void note_stop_signals() {
  const auto note = [](int) { is_requested = true; };
  handle(SIGINT, note, static_cast<int>(SA_RESETHAND));
  // Ctrl-C on `snug train 2>&1 | tee` ends the reader too, and the next line of progress would kill the run unsaved.
  for (const int signal : {SIGTERM, SIGUSR1, SIGPIPE}) handle(signal, note);
}

bool is_stop_requested() { return is_requested; }

}  // namespace snug
