#include "wire/mix_up.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include <array>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/words.h"
#include "wire/address_info.h"

namespace polyrail::wire {
namespace {

struct TokenWords {
  std::string_view name;
  std::string_view source;
  std::string_view use;
};

const TokenWords& words_for(Token token) {
  static constexpr std::array<TokenWords, 4> all{{
      {"the bytes of an endpoint's address", "Address::bytes() or compact()",
       "Address::from_bytes()"},
      {"the address of a datagram endpoint", "DatagramEndpoint::address()", "a DatagramEndpoint"},
      {"a region's key", "Region::key()", "Endpoint::import()"},
      {"the text of an endpoint's address", "Address::text()", "Address::from_text()"},
  }};
  return all.at(static_cast<std::size_t>(token));
}

std::string_view without_blanks(ConstBytes bytes) {
  return words::trimmed({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

// Every version of each token has its kind in the first two bits.
std::optional<Token> recognise(ConstBytes bytes) {
  if (without_blanks(bytes).starts_with(address_text_prefix)) return Token::address_text;
  if (checked_body(bytes).empty()) return std::nullopt;
  const auto version = load<std::uint8_t>(bytes.data());
  if (version < datagram_mark) return Token::address;
  return is_datagram_version(version) ? Token::datagram_address : Token::key;
}

}  // namespace

void refuse_mix_up(ConstBytes given, Token wanted) {
  const Status status = wanted == Token::key ? Status::damaged_key : Status::invalid_argument;
  const TokenWords& right = words_for(wanted);
  if (const std::optional<Token> found = recognise(given)) {
    if (found == wanted) return;
    throw Error(status, fmt::format("this is {}, which only {} takes, and not {}; pass on the "
                                    "result of {}",
                                    words_for(*found).name, words_for(*found).use, right.name,
                                    right.source));
  }
  const auto decoded = words::from_hexadecimal(without_blanks(given));
  if (const std::optional<Token> found = decoded ? recognise(*decoded) : std::nullopt) {
    throw Error(status, fmt::format("these are hexadecimal digits for {}, and not {}; pass on the "
                                    "result of {} as it is",
                                    words_for(*found).name, right.name, right.source));
  }
}

}  // namespace polyrail::wire
