// Numbers and lists as people type them, and as people like to read them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace polyrail::cli {

// Gives the pieces between separators, without the spaces round them. Empty pieces are kept.
std::vector<std::string_view> split(std::string_view text, char separator);

// Parses decimal digits and nothing else.
std::optional<std::uint64_t> parse_count(std::string_view text);
// Parses "8", "4K", "64 KiB" or "1.5mb". Every unit is a power of 1024, and the result must be
// whole.
std::optional<std::uint64_t> parse_size(std::string_view text);
// Parses "2", "0.25" or "1e-3". The number must be finite and not negative.
std::optional<double> parse_decimal(std::string_view text);

// Writes a size exactly: "4 KiB", but "4097 B".
std::string format_size(std::uint64_t bytes);
// Writes three digits with a decimal prefix: "12.3 GB/s" for the unit "B/s".
std::string format_scaled(double value, std::string_view unit);
// Writes three digits, in a unit from "ns" to "s".
std::string format_nanoseconds(double nanoseconds);

// Writes to stdout at once. Throws if that fails, so that a full disk does not pass for success.
void print(std::string_view text);

}  // namespace polyrail::cli
