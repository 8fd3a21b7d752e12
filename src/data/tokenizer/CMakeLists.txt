snug_find_library(pcre2-8 pcre2.h libpcre2-dev)
snug_find_library(utf8proc utf8proc.h libutf8proc-dev)

snug_library(snug_tokenizer
  SOURCES added_tokens.cpp bpe.cpp character_class.cpp pattern.cpp text_encoder.cpp tokenizer.cpp tokenizer_files.cpp
          tokenizer_json.cpp unicode.cpp word_splitter.cpp
  PUBLIC snug_base PRIVATE ${SNUG_LIBRARY_pcre2-8} ${SNUG_LIBRARY_utf8proc})
target_compile_definitions(snug_tokenizer PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
