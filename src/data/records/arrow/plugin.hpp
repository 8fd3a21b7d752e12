// The C interface of libsnug_arrow.so. No C++ type and no exception crosses it, so the plug-in can use Arrow's C++ ABI
// even if snug uses another.
#pragma once

#include <cstdint>

extern "C" {

// A row is a list of these in prefix order: an array is followed by its items, and an object by its keys and values in
// turn.
struct SnugArrowValue {
  enum Kind : int32_t { null, boolean, integer, unsigned_integer, real, string, json, array, object };

  Kind kind;
  int64_t number;  // a boolean, the bits of a number, the bytes of a text, or the count of items or keys
  const char* text;
};

struct SnugArrowRequest {
  const char* path;
  bool is_parquet;
  int64_t most_bytes;  // of all rows, decompressed
  bool (*is_known)(const void* context, const char* name, int64_t bytes);
  const void* context;
};

struct SnugArrowTable;

struct SnugArrowPlugin {
  SnugArrowTable* (*open)(const SnugArrowRequest* request);
  // The next row, which is valid until the next call. Null at the end, and after a fault.
  const SnugArrowValue* (*next)(SnugArrowTable* table);
  // What went wrong in the calls so far, or null.
  const char* (*fault)(const SnugArrowTable* table);
  void (*close)(SnugArrowTable* table);
};

// The number in the name changes with this interface.
__attribute__((visibility("default"))) const SnugArrowPlugin* snug_arrow_plugin_1();
}
