snug_find_library(utf8proc utf8proc.h libutf8proc-dev)

snug_library(snug_jinja
  SOURCES jinja/builtins.cpp jinja/evaluator.cpp jinja/filters.cpp jinja/globals.cpp jinja/lexer.cpp jinja/methods.cpp
          jinja/operators.cpp jinja/parser.cpp jinja/printing.cpp jinja/strings.cpp jinja/tests.cpp jinja/value.cpp
  PUBLIC snug_base PRIVATE ${SNUG_LIBRARY_utf8proc})

snug_library(snug_chat
  SOURCES builtin_templates.cpp chat_template.cpp fields.cpp loss_mask.cpp renderer.cpp replies.cpp
  PUBLIC snug_config snug_jinja snug_tokenizer)
