// Reads and writes a decimal number with a unit. Integer arithmetic keeps "0.3 s" exact.
#include "base/units.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include <algorithm>
#include <array>
#include <limits>
#include <span>

#include "base/words.h"

namespace polyrail::units {
namespace {

struct Unit {
  std::string_view symbol;
  std::uint64_t scale;
  std::array<std::string_view, 6> other_spellings;  // in lower case
};

// Both tables list the largest unit first.
constexpr std::array size_units{
    Unit{"TiB", std::uint64_t{1} << 40U, {"t", "tb", "ti"}},
    Unit{"GiB", std::uint64_t{1} << 30U, {"g", "gb", "gi"}},
    Unit{"MiB", std::uint64_t{1} << 20U, {"m", "mb", "mi"}},
    Unit{"KiB", std::uint64_t{1} << 10U, {"k", "kb", "ki"}},
    Unit{"B", 1, {"byte", "bytes"}},
};
constexpr std::array time_units{
    Unit{"h", 3'600'000'000'000, {"hr", "hrs", "hour", "hours"}},
    Unit{"min", 60'000'000'000, {"m", "mins", "minute", "minutes"}},
    Unit{"s", 1'000'000'000, {"sec", "secs", "second", "seconds"}},
    Unit{"ms", 1'000'000, {"msec", "millisecond", "milliseconds"}},
    // The micro sign and the Greek letter look alike, and keyboards give either.
    Unit{"us", 1'000, {"\u00b5s", "\u03bcs", "usec", "microsecond", "microseconds"}},
    Unit{"ns", 1, {"nsec", "nanosecond", "nanoseconds"}},
};

struct Quantity {
  std::string_view whole;
  std::string_view fraction;  // without trailing zeros
  std::string_view unit;
};

[[noreturn]] void refuse(const std::string& why) { throw Error(Status::invalid_argument, why); }

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

Quantity split(std::string_view text) {
  text = words::trimmed(text);
  if (text.starts_with('-')) refuse("it cannot be negative");
  if (text.starts_with('+')) text.remove_prefix(1);

  Quantity quantity;
  quantity.whole = take_digits(text);
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    quantity.fraction = take_digits(text);
  }
  if (quantity.whole.empty() && quantity.fraction.empty()) refuse("it must start with a number");
  while (quantity.fraction.ends_with('0')) quantity.fraction.remove_suffix(1);
  quantity.unit = words::trimmed(text);
  return quantity;
}

std::uint64_t scale_of(std::string_view spelling, std::span<const Unit> units) {
  const std::string typed = words::lower_case(spelling);
  std::string symbols;
  for (const Unit& unit : units) {
    if (typed == words::lower_case(unit.symbol) ||
        std::ranges::count(unit.other_spellings, typed) != 0) {
      return unit.scale;
    }
    symbols += fmt::format("{}{}", symbols.empty() ? "" : ", ", unit.symbol);
  }
  refuse(fmt::format("{} is not one of the units {}", words::quoted(spelling), symbols));
}

enum class Rest : bool { dropped, refused };

std::uint64_t multiply(const Quantity& quantity, std::uint64_t scale, std::uint64_t most,
                       Rest rest = Rest::dropped) {
  std::uint64_t part = 0;
  for (auto digit = quantity.fraction.rbegin(); digit != quantity.fraction.rend(); ++digit) {
    part += (*digit - '0') * scale;
    if (rest == Rest::refused && part % 10 != 0) refuse("it must be a whole number of bytes");
    part /= 10;
  }
  std::uint64_t whole = 0;
  for (const char digit : quantity.whole) {
    const std::uint64_t added = (digit - '0') * scale;
    if (whole > (most - part - added) / 10) refuse("it is too large");
    whole = whole * 10 + added;
  }
  return whole + part;
}

std::string format(std::uint64_t amount, std::span<const Unit> units) {
  if (amount == 0) return "0";
  const Unit& unit =
      *std::ranges::find_if(units, [&](const Unit& each) { return amount % each.scale == 0; });
  return fmt::format("{} {}", amount / unit.scale, unit.symbol);
}

std::uint64_t bytes_in(std::string_view text, Rest rest) {
  const Quantity quantity = split(text);
  const std::uint64_t scale = quantity.unit.empty() ? 1 : scale_of(quantity.unit, size_units);
  return multiply(quantity, scale, std::numeric_limits<std::uint64_t>::max(),
                  scale == 1 ? Rest::refused : rest);
}

}  // namespace

std::uint64_t parse_size(std::string_view text) { return bytes_in(text, Rest::dropped); }

std::uint64_t parse_exact_size(std::string_view text) { return bytes_in(text, Rest::refused); }

std::uint64_t parse_count(std::string_view text) {
  const Quantity quantity = split(text);
  if (!quantity.unit.empty() || !quantity.fraction.empty()) refuse("it must be a whole number");
  return multiply(quantity, 1, std::numeric_limits<std::uint64_t>::max());
}

std::chrono::nanoseconds parse_duration(std::string_view text) {
  using std::chrono::nanoseconds;
  const Quantity quantity = split(text);
  if (quantity.unit.empty()) {
    const bool zero = quantity.whole.find_first_not_of('0') == std::string_view::npos &&
                      quantity.fraction.empty();
    if (!zero) refuse("give a unit, such as us, ms or s");
    return nanoseconds::zero();
  }
  return nanoseconds(
      multiply(quantity, scale_of(quantity.unit, time_units), nanoseconds::max().count()));
}

std::string format_size(std::uint64_t bytes) { return format(bytes, size_units); }

std::string format_count(std::uint64_t count) { return fmt::format("{}", count); }

std::string format_duration(std::chrono::nanoseconds duration) {
  const auto bits = static_cast<std::uint64_t>(duration.count());
  return duration.count() < 0 ? "-" + format(0 - bits, time_units) : format(bits, time_units);
}

}  // namespace polyrail::units
