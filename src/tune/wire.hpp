// Trials and their results as bytes, between two processes of the same executable.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.hpp"
#include "tune/trial.hpp"

namespace snug::wire {

// Calls `use` on each part of a struct that is more than plain bytes.
template <class T, class Use>
void for_each_part(T& value, const Use& use) {
  const auto all = [&](auto&... parts) { (use(parts), ...); };
  if constexpr (requires { value.slots; }) {
    all(value.slots, value.preparation, value.ops);
  } else if constexpr (requires { value.reduced; }) {
    all(value.variant, value.is_for_speed, value.reduced, value.real);
  } else if constexpr (requires { value.sums; }) {
    all(value.sums, value.norms);
  } else {
    all(value.variant, value.outcome, value.why, value.seconds, value.digests);
  }
}

template <class T>
void write(std::string& bytes, const T& value) {
  if constexpr (requires { value.size(); }) {
    write(bytes, value.size());
    for (const auto& element : value) write(bytes, element);
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else {
    for_each_part(value, [&](const auto& part) { write(bytes, part); });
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
    for_each_part(value, [&](auto& part) { read(bytes, part); });
  }
}

}  // namespace snug::wire
