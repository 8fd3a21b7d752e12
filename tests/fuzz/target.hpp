// A target hands any bytes to a parser as files. It may end in an Error for bad input; any other exception is a
// finding.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/temp_folder.hpp"

namespace snug::fuzz {

using Folder = test::TempFolder;

void fuzz_arrow(std::string_view input, const Folder& folder);
void fuzz_chat_template(std::string_view input, const Folder& folder);
void fuzz_checkpoint(std::string_view input, const Folder& folder);
void fuzz_compressed(std::string_view input, const Folder& folder);
void fuzz_csv(std::string_view input, const Folder& folder);
void fuzz_json(std::string_view input, const Folder& folder);
void fuzz_safetensors(std::string_view input, const Folder& folder);
void fuzz_settings(std::string_view input, const Folder& folder);
void fuzz_text(std::string_view input, const Folder& folder);
void fuzz_tokenizer(std::string_view input, const Folder& folder);
void fuzz_tokens(std::string_view input, const Folder& folder);

struct Target {
  std::string_view name;
  void (*feed)(std::string_view input, const Folder& empty_folder);

  // Whether the input was taken to the end. Call it in the repository's root, for the fixtures.
  bool accepts(std::string_view input) const;
};

inline constexpr Target kTargets[] = {{"arrow", fuzz_arrow},
                                      {"chat_template", fuzz_chat_template},
                                      {"checkpoint", fuzz_checkpoint},
                                      {"compressed", fuzz_compressed},
                                      {"csv", fuzz_csv},
                                      {"json", fuzz_json},
                                      {"safetensors", fuzz_safetensors},
                                      {"settings", fuzz_settings},
                                      {"text", fuzz_text},
                                      {"tokenizer", fuzz_tokenizer},
                                      {"tokens", fuzz_tokens}};

// An input holds several files, with a line of ==== between them. Those that it lacks are empty.
std::vector<std::string> files_in(std::string_view input, size_t count);

// A few compressed bytes may rightly ask for 2 GiB. The `compressed` target reads them under smaller limits.
void refuse_compressed(std::string_view input);

// False if the action ends in an Error for bad input.
bool passes(const std::function<void()>& action);

// A property that does not hold is a finding.
void require(bool holds, const std::string& property);
// So is a refusal of what snug itself wrote.
void require_to_pass(const std::string& property, const std::function<void()>& action);

}  // namespace snug::fuzz
