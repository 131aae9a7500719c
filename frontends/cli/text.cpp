// Parses and formats numbers and lists.
#include "text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdio>

#include "fail.h"

namespace polyrail::cli {
namespace {

std::string_view trim(std::string_view text) {
  const auto first = text.find_first_not_of(" \t");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

template <typename Number>
std::optional<Number> parse_all(std::string_view text) {
  Number value{};
  const char* const last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value);
  if (error != std::errc{} || end != last) return std::nullopt;
  return value;
}

std::optional<std::uint64_t> bytes_in_unit(std::string_view typed) {
  std::string unit{typed};
  std::ranges::transform(unit, unit.begin(),
                         [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  if (unit.empty() || unit == "b") return 1;
  const auto power = std::string_view{"kmgt"}.find(unit.front());
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos) return std::nullopt;
  if (!rest.empty() && rest != "b" && rest != "i" && rest != "ib") return std::nullopt;
  return std::uint64_t{1024} << (10 * power);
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
    pieces.push_back(trim(text.substr(0, end)));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::optional<std::uint64_t> parse_count(std::string_view text) {
  return parse_all<std::uint64_t>(trim(text));
}

std::optional<double> parse_decimal(std::string_view text) {
  const auto value = parse_all<double>(trim(text));
  if (!value || !std::isfinite(*value) || *value < 0) return std::nullopt;
  return value;
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  text = trim(text);
  const auto digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto number = parse_decimal(text.substr(0, digits));
  const auto unit = bytes_in_unit(trim(text.substr(digits)));
  if (!number || !unit) return std::nullopt;
  const double bytes = *number * static_cast<double>(*unit);
  // Below 2^53 a double holds every whole number exactly.
  if (bytes >= 0x1p53 || bytes != std::floor(bytes)) return std::nullopt;
  return static_cast<std::uint64_t>(bytes);
}

std::string format_size(std::uint64_t bytes) {
  constexpr std::array<std::string_view, 5> units{"B", "KiB", "MiB", "GiB", "TiB"};
  std::size_t step = 0;
  for (; bytes != 0 && bytes % 1024 == 0 && step + 1 < units.size(); ++step) bytes /= 1024;
  return fmt::format("{} {}", bytes, units.at(step));
}

std::string format_scaled(double value, std::string_view unit) {
  return three_digits(value, {"", "k", "M", "G"}).append(unit);
}

std::string format_nanoseconds(double nanoseconds) {
  return three_digits(nanoseconds, {"ns", "us", "ms", "s"});
}

std::string printable(std::string_view text) {
  std::string result{text};
  std::ranges::replace_if(result, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return result;
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", error_text());
  }
}

}  // namespace polyrail::cli
