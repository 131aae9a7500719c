// Trimming, case folding, quoting, hexadecimal digits and spelling suggestions.
#include "base/words.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <utility>
#include <vector>

#include "base/printable.h"

namespace polyrail::words {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string quoted(std::string_view text) {
  constexpr std::size_t longest = 200;
  return fmt::format("\"{}{}\"", printable(text.substr(0, longest)),
                     text.size() > longest ? "..." : "");
}

std::string to_hexadecimal(std::span<const std::byte> bytes) {
  std::string text;
  for (const std::byte byte : bytes) text += fmt::format("{:02x}", std::to_integer<unsigned>(byte));
  return text;
}

std::optional<std::vector<std::byte>> from_hexadecimal(std::string_view digits) {
  if (digits.size() % 2 != 0) return std::nullopt;
  std::vector<std::byte> bytes;
  for (; !digits.empty(); digits.remove_prefix(2)) {
    std::uint8_t value = 0;
    const char* const pair = &digits.front();
    if (std::from_chars(pair, pair + 2, value, 16).ptr != pair + 2) return std::nullopt;
    bytes.push_back(std::byte{value});
  }
  return bytes;
}

std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates) {
  const std::string typed = lower_case(word);
  return *std::ranges::min_element(candidates, {}, [&](std::string_view candidate) {
    const std::string known = lower_case(candidate);
    // A word left out or added takes many edits, but is a likelier slip than several wrong letters.
    const bool overlaps =
        known.find(typed) != std::string::npos || typed.find(known) != std::string::npos;
    const std::size_t edits = edit_distance(typed, known);
    return std::pair(edits > 1 && !overlaps, edits);
  });
}

}  // namespace polyrail::words
