// Helpers for reading words that a person typed. None depends on the locale.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace polyrail::words {

inline constexpr std::string_view blanks = " \t\r\n";

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);

// Returns the text made printable, in quotes, and cut short if it is very long.
std::string quoted(std::string_view text);

// Returns the candidate that `word` is most likely a misspelling of, ignoring case. There must be
// at least one candidate.
std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates);

}  // namespace polyrail::words
