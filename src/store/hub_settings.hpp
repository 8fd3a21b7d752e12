#pragma once

#include <string>

#include "base/files.hpp"

namespace snug {

// Where and how to download from the Hub.
struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  fs::path cache;
  std::string token;
  bool offline = false;
  double stall_seconds = 30;              // an attempt fails after this long without receiving a byte
  int attempts = 6;                       // consecutive attempts without progress before giving up
  double first_pause_seconds = 1;         // between attempts; it doubles each time
  int64_t largest_file = 50'000'000'000;  // that the Hub serves by plain HTTP

  // Reads the variables of `huggingface_hub`, and its token file.
  static HubSettings from_environment();
};

}  // namespace snug
