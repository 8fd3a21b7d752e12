snug_find_library(pcre2-8 pcre2.h libpcre2-dev)
snug_find_library(utf8proc utf8proc.h libutf8proc-dev)

snug_library(snug_data
  SOURCES added_tokens.cpp batches.cpp bpe.cpp chat.cpp chat_style.cpp checked_file.cpp corpus.cpp dataset.cpp
          document_encoder.cpp find_files.cpp json_rows.cpp packed_rows.cpp row_files.cpp text_encoder.cpp
          token_cache.cpp token_file.cpp overlap.cpp tokenizer.cpp tokenizer_json.cpp unicode.cpp word_splitter.cpp
  PUBLIC snug_base snug_config PRIVATE ${SNUG_LIBRARY_pcre2-8} ${SNUG_LIBRARY_utf8proc})
