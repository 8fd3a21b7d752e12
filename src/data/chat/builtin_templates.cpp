#include "data/chat/builtin_templates.hpp"

#include <fmt/format.h>

#include "base/error.hpp"

namespace snug {
namespace {

// A turn is: before_role ROLE after_role CONTENT end_of_turn after_turn.
struct Format {
  std::string_view name, before_role, after_role, content_filter, end_of_turn, after_turn;
};

constexpr Format kFormats[] = {
    {"chatml", "<|im_start|>", "\n", "", "<|im_end|>", "\n"},
    {"llama3", "<|start_header_id|>", "<|end_header_id|>\n\n", " | trim", "<|eot_id|>", ""},
};

std::string literal(std::string_view text, std::string_view more = {}) {
  std::string quoted = "'";
  for (const char letter : std::string(text) + std::string(more)) {
    if (letter == '\n' || letter == '\'' || letter == '\\') quoted += '\\';
    quoted += letter == '\n' ? 'n' : letter;
  }
  return quoted + "'";
}

std::string_view first_token(const Tokenizer& tokenizer) {
  constexpr std::string_view kOfLlama3 = "<|begin_of_text|>";  // its original tokenizer.json did not add it
  if (const std::optional<int32_t> id = tokenizer.first_id()) return tokenizer.bytes_of(*id);
  return tokenizer.find_added(kOfLlama3) ? kOfLlama3 : "";
}

std::string write_template(const Format& format, const Tokenizer& tokenizer) {
  const int32_t end_of_reply = tokenizer.find_added(format.end_of_turn).value_or(tokenizer.end_of_text());
  if (const std::string_view end = tokenizer.bytes_of(end_of_reply); tokenizer.find_added(end) != end_of_reply) {
    bad_input(
        "a chat template cannot write \"{:.80}\" to end a reply, since that is no added token of the tokenizer. Name "
        "it as \"eos_token\" in a tokenizer_config.json beside the tokenizer.",
        end);
  }
  return fmt::format(R"({{{{- {start} -}}}}
{{%- for turn in messages -%}}
  {{{{- {before} + turn.role + {after} + turn.content{filter} -}}}}
  {{{{- {end_of_reply} if turn.role == 'assistant' else {end_of_turn} -}}}}
{{%- endfor -%}}
{{%- if add_generation_prompt -%}}
  {{{{- {before} + 'assistant' + {after} -}}}}
{{%- endif -%}}
)",
                     fmt::arg("start", literal(first_token(tokenizer))),
                     fmt::arg("before", literal(format.before_role)), fmt::arg("after", literal(format.after_role)),
                     fmt::arg("filter", format.content_filter),
                     fmt::arg("end_of_reply", literal(tokenizer.bytes_of(end_of_reply), format.after_turn)),
                     fmt::arg("end_of_turn", literal(format.end_of_turn, format.after_turn)));
}

}  // namespace

std::optional<std::string> builtin_template(std::string_view name, const Tokenizer& tokenizer) {
  for (const Format& format : kFormats) {
    if (format.name == name) return write_template(format, tokenizer);
  }
  return std::nullopt;
}

}  // namespace snug
