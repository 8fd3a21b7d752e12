// Runs the snug that was built beside this test. Tests run in the repository's root.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/temp_folder.hpp"

namespace snug::test {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

struct Outcome {
  int status;  // 128 + the signal, if one ended it
  std::string out, err;
  int64_t peak_bytes = 0;  // of resident memory
};

// A command that runs beside the test. If the test leaves it running, it gets SIGTERM.
class Process {
 public:
  explicit Process(Words command);
  ~Process();

  pid_t id() const { return id_; }
  bool has_ended();
  void signal(int number);
  // A command that outlasts `patience` gets SIGTERM, and the test fails.
  Outcome wait(std::chrono::seconds patience = std::chrono::minutes(10));

 private:
  void end();

  TempFolder folder_;
  pid_t id_ = 0;
  std::optional<int> status_;
  int64_t peak_bytes_ = 0;
};

// Whether `condition` comes to hold within `patience`.
bool comes_true(const std::function<bool()>& condition, std::chrono::seconds patience);

// A program's path, from its path in the build folder.
std::string built(const char* name);

// `launcher` comes before the executable.
Outcome run_snug(const Words& arguments, const Words& launcher = {});

// --set before each of the settings.
Words set(const Words& settings);

bool has_simulator();
// The launcher for the simulator.
Words simulator(const Words& options = {});

// Whether it ended with `status`, and its standard error holds all of `parts`.
::testing::AssertionResult ended(const Outcome& outcome, int status, const Words& parts = {});

}  // namespace snug::test
