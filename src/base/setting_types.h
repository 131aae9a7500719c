// The types that a setting can have. Each knows how to:
//   parse(text)    read a value, or throw Error saying what is wrong with it
//   format(value)  write one, in a form that parse() takes
//   allowed()      tell a person which values there are
#pragma once

#include <fmt/core.h>
#include <polyrail/status.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/rail_selection.h"
#include "base/units.h"
#include "base/words.h"

namespace polyrail::setting_types {

template <typename Value, auto Parse, auto Format>
struct Range {
  Value least;
  Value most;

  [[nodiscard]] Value parse(std::string_view text) const {
    const Value value = Parse(text);
    if (value < least) throw Error(Status::invalid_argument, "it is too small");
    if (value > most) throw Error(Status::invalid_argument, "it is too large");
    return value;
  }
  static std::string format(Value value) { return Format(value); }
  [[nodiscard]] std::string allowed() const { return Format(least) + " to " + Format(most); }
};

using Size = Range<std::uint64_t, units::parse_size, units::format_size>;
using Duration = Range<std::chrono::nanoseconds, units::parse_duration, units::format_duration>;
using Count = Range<std::uint64_t, units::parse_count, units::format_count>;

struct PowerOfTwo : Size {
  [[nodiscard]] std::uint64_t parse(std::string_view text) const {
    const std::uint64_t value = Size::parse(text);
    if (!std::has_single_bit(value)) throw Error(Status::invalid_argument, "it is no power of two");
    return value;
  }
  [[nodiscard]] std::string allowed() const { return "a power of two from " + Size::allowed(); }
};

// A value's first spelling is the one that is shown.
using Spellings = std::array<std::string_view, 7>;

// A choice is an enum or a bool whose values count up from zero.
template <typename Value, std::size_t Choices>
struct Choice {
  std::array<Spellings, Choices> values;

  [[nodiscard]] Value parse(std::string_view text) const {
    const std::string word = words::lower_case(words::trimmed(text));
    for (std::size_t i = 0; i < Choices; ++i) {
      if (!word.empty() && std::ranges::count(values[i], word) != 0) return static_cast<Value>(i);
    }
    throw Error(Status::invalid_argument, "there is no such value");
  }
  [[nodiscard]] std::string format(Value value) const {
    const auto index = static_cast<std::size_t>(value);
    return index < Choices ? std::string(values[index].front()) : fmt::format("number {}", index);
  }
  [[nodiscard]] std::string allowed() const {
    std::string list(values[0].front());
    for (std::size_t i = 1; i < Choices; ++i) {
      list += fmt::format("{}{}", i + 1 < Choices ? ", " : " or ", values[i].front());
    }
    return list;
  }
};

inline constexpr Choice<bool, 2> on_or_off{
    {Spellings{"off", "no", "n", "false", "0", "disable", "disabled"},
     Spellings{"on", "yes", "y", "true", "1", "enable", "enabled"}}};

// The empty path stands for none.
struct Directory {
  // The path of a Unix socket in it has to fit in 107 bytes.
  static constexpr std::size_t longest = 80;

  static std::string parse(std::string_view text) {
    const std::string_view path = words::trimmed(text);
    if (words::lower_case(path) == "none") return {};
    if (!path.starts_with('/') || path.find('\0') != std::string_view::npos) {
      throw Error(Status::invalid_argument, "it is no absolute path");
    }
    if (path.size() > longest) throw Error(Status::invalid_argument, "it is too long");
    return std::string(path);
  }
  static std::string format(const std::string& path) { return path.empty() ? "none" : path; }
  static std::string allowed() {
    return fmt::format("none, or an absolute path of up to {} bytes", longest);
  }
};

struct Rails {
  static RailSelection parse(std::string_view text) { return RailSelection::parse(text); }
  static std::string format(const RailSelection& selection) { return selection.text(); }
  // Code gives this setting as text.
  static std::string format(const std::string& text) { return text; }
  static std::string allowed() {
    return "all, or a comma-separated list of kinds (shm, tcp, verbs, efa, cuda_ipc) and rails "
           "(tcp:eth0); a leading ^ excludes the list";
  }
};

}  // namespace polyrail::setting_types
