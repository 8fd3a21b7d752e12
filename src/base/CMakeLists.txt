snug_find(fmt libfmt-dev CONFIG)
snug_find(spdlog libspdlog-dev CONFIG)
snug_find(nlohmann_json nlohmann-json3-dev CONFIG)
snug_find(Iconv libc6-dev)
snug_find_header(xxhash.h libxxhash-dev)
snug_find_library(utf8proc utf8proc.h libutf8proc-dev)

snug_library(snug_base
  SOURCES build_fingerprint.cpp cache_folder.cpp file_type.cpp files.cpp fingerprint.cpp json.cpp log.cpp nf4.cpp
          progress_bar.cpp spelling.cpp standard_streams.cpp text.cpp uncached_reader.cpp units.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json PRIVATE spdlog::spdlog Iconv::Iconv ${SNUG_LIBRARY_utf8proc})
