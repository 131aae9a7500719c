// Helpers for reading words that a person typed. None depends on the locale.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace polyrail::words {

inline constexpr std::string_view blanks = " \t\r\n";

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);

// Returns the text made printable, in quotes, and cut short if it is very long.
std::string quoted(std::string_view text);

std::string to_hexadecimal(std::span<const std::byte> bytes);
// Empty unless it is all pairs of hexadecimal digits.
std::optional<std::vector<std::byte>> from_hexadecimal(std::string_view digits);

// Returns the candidate that `word` is most likely a misspelling of, ignoring case. There must be
// at least one candidate.
std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates);

}  // namespace polyrail::words
