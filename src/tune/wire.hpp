// Trials and their results as bytes, between two processes of the same executable.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.hpp"
#include "ops/fields.hpp"

namespace snug::wire {

template <class T>
void write(std::string& bytes, const T& value) {
  if constexpr (requires { value.size(); }) {
    write(bytes, value.size());
    for (const auto& element : value) write(bytes, element);
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else {
    std::apply([&](const auto&... field) { (write(bytes, field), ...); }, fields_of(value));
  }
}

// Takes the value off the front.
template <class T>
void read(std::string_view& bytes, T& value) {
  if constexpr (requires { value.size(); }) {
    size_t size = 0;
    read(bytes, size);
    ensure(size <= bytes.size(), "a message of the kernels' worker is whole");
    value.resize(size);
    for (auto& element : value) read(bytes, element);
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    ensure(sizeof value <= bytes.size(), "a message of the kernels' worker is whole");
    std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
    bytes.remove_prefix(sizeof value);
  } else {
    std::apply([&](auto&... field) { (read(bytes, field), ...); }, fields_of(value));
  }
}

}  // namespace snug::wire
