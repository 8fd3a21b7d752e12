#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace snug {

enum class ExitStatus { done = 0, bad_input = 2, does_not_fit = 3, failed = 4, stopped = 75 };

// An error that ends the command. Its message is for the user: what is wrong, where, and how to mend it.
class Error : public std::runtime_error {
 public:
  Error(ExitStatus status, const std::string& message) : std::runtime_error(message), status_(status) {}
  ExitStatus status() const { return status_; }

 private:
  ExitStatus status_;
};

template <class... Args>
[[noreturn]] void bad_input(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(ExitStatus::bad_input, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void does_not_fit(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(ExitStatus::does_not_fit, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void run_failed(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(ExitStatus::failed, fmt::format(message, std::forward<Args>(args)...));
}

// Asserts an invariant that only a bug in snug can break.
inline void ensure(bool holds, const char* rule) {
  if (!holds) run_failed("internal error: {}. This is a bug in snug; please report it.", rule);
}

}  // namespace snug
