// Parses and formats numbers and lists.
#include "text.h"

#include <polyrail/status.h>

#include <array>
#include <charconv>
#include <cmath>
#include <cstdio>

#include "base/units.h"
#include "base/words.h"
#include "fail.h"

namespace polyrail::cli {
namespace {

template <typename Number>
std::optional<Number> parse_all(std::string_view text) {
  Number value{};
  const char* const last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value);
  if (error != std::errc{} || end != last) return std::nullopt;
  return value;
}

// `units` go up in steps of 1000.
std::string three_digits(double value, const std::array<std::string_view, 4>& units) {
  std::size_t step = 0;
  for (; value >= 999.5 && step + 1 < units.size(); ++step) value /= 1000;
  int decimals = 0;
  if (value > 0 && value < 99.95) decimals = value < 9.995 ? 2 : 1;
  return fmt::format("{:.{}f} {}", value, decimals, units.at(step));
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (true) {
    const auto end = text.find(separator);
    pieces.push_back(words::trimmed(text.substr(0, end)));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::optional<std::uint64_t> parse_count(std::string_view text) {
  return parse_all<std::uint64_t>(words::trimmed(text));
}

std::optional<double> parse_decimal(std::string_view text) {
  const auto value = parse_all<double>(words::trimmed(text));
  if (!value || !std::isfinite(*value) || *value < 0) return std::nullopt;
  return value;
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  try {
    return units::parse_exact_size(text);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string format_size(std::uint64_t bytes) {
  return bytes == 0 ? "0 B" : units::format_size(bytes);
}

std::string format_scaled(double value, std::string_view unit) {
  return three_digits(value, {"", "k", "M", "G"}).append(unit);
}

std::string format_nanoseconds(double nanoseconds) {
  return three_digits(nanoseconds, {"ns", "us", "ms", "s"});
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", error_text());
  }
}

}  // namespace polyrail::cli
