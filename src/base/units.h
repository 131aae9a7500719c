// Sizes and durations as people write them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace polyrail::units {

// These throw Error, saying what is wrong with the text. K, M, G and T are powers of 1024.
std::uint64_t parse_size(std::string_view text);
// Refuses "0.3K", which parse_size() rounds down.
std::uint64_t parse_exact_size(std::string_view text);
std::chrono::nanoseconds parse_duration(std::string_view text);

// These write the exact amount, in the largest unit that leaves a whole number.
std::string format_size(std::uint64_t bytes);
std::string format_duration(std::chrono::nanoseconds duration);

// A count is digits alone, with no unit.
std::uint64_t parse_count(std::string_view text);
std::string format_count(std::uint64_t count);

}  // namespace polyrail::units
