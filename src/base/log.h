// One line to stderr for each thing worth telling.
#pragma once

#include <fmt/core.h>
#include <polyrail/config.h>

#include <string_view>

namespace polyrail {

class Log {
 public:
  explicit Log(LogLevel level) : level_(level) {}

  template <typename... Args>
  void write(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const noexcept {
    if (level <= level_) emit(level, format, fmt::make_format_args(args...));
  }

  // Writes what the user has asked to see, whatever the level.
  template <typename... Args>
  static void tell(fmt::format_string<Args...> format, Args&&... args) noexcept {
    emit(LogLevel::off, format, fmt::make_format_args(args...));
  }

 private:
  static void emit(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept;

  LogLevel level_;
};

}  // namespace polyrail
