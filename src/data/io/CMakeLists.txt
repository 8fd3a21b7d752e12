snug_find_library(lzma lzma.h liblzma-dev)
snug_find_library(z zlib.h zlib1g-dev)
snug_find_library(zstd zstd.h libzstd-dev)

snug_library(snug_io
  SOURCES byte_reader.cpp decompressor.cpp text_reader.cpp
  PUBLIC snug_base PRIVATE ${SNUG_LIBRARY_lzma} ${SNUG_LIBRARY_z} ${SNUG_LIBRARY_zstd})
