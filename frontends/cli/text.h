// Numbers and lists as people type them, and as people like to read them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace polyrail::cli {

// The pieces between separators, without the spaces round them. Empty pieces are kept.
std::vector<std::string_view> split(std::string_view text, char separator);

// Decimal digits and nothing else.
std::optional<std::uint64_t> parse_count(std::string_view text);
// "8", "4K", "64 KiB", "1.5mb". Every unit is a power of 1024, and the result must be whole.
std::optional<std::uint64_t> parse_size(std::string_view text);
// "2", "0.25", "1e-3". Finite and not negative.
std::optional<double> parse_decimal(std::string_view text);

// Exact: "4 KiB", but "4097 B".
std::string format_size(std::uint64_t bytes);
// Three digits with a decimal prefix: "12.3 GB/s" for the unit "B/s".
std::string format_scaled(double value, std::string_view unit);
// Three digits, from "ns" to "s".
std::string format_nanoseconds(double nanoseconds);

// Writes to stdout at once. Throws if that fails, so that a full disk does not pass for success.
void print(std::string_view text);

}  // namespace polyrail::cli
