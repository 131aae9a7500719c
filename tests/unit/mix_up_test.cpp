// Whoever passes an address, a key or a text where another belongs is told which it is.
#include <gmock/gmock.h>
#include <polyrail/datagram.h>

#include "unit/stored.h"
#include "wire/key.h"

namespace polyrail::stored {
namespace {

using testing::HasSubstr;
using Buffer = std::vector<std::byte>;

Buffer characters_of(std::string_view text) {
  const ConstBytes bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

struct Kind {
  std::string name;
  Buffer sample;
  void (*take)(ConstBytes);
  Status refusal = Status::invalid_argument;
};

std::vector<Kind> kinds() {
  return {{"the bytes of an endpoint's address", bytes_of(compact_address),
           [](ConstBytes bytes) { Address::from_bytes(bytes); }},
          {"the text of an endpoint's address", characters_of(text_of(address) + "\n"),
           [](ConstBytes bytes) {
             Address::from_text({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
           }},
          {"the address of a datagram endpoint", bytes_of(datagram_address),
           DatagramEndpoint::check_address},
          {"a region's key", bytes_of(key), [](ConstBytes bytes) { wire::decode_key(bytes); },
           Status::damaged_key}};
}

void expect_refusal(const Kind& wanted, const Buffer& given, const std::string& words) {
  EXPECT_THAT([&] { wanted.take(given); },
              testing::Throws<Error>(testing::AllOf(
                  testing::Property(&Error::status, wanted.refusal),
                  testing::Property(&Error::what, HasSubstr(words)),
                  testing::Property(&Error::what, HasSubstr("not " + wanted.name)))));
}

TEST(MixUp, OfAnyTwoKindsNamesBoth) {
  for (const Kind& wanted : kinds()) {
    EXPECT_NO_THROW(wanted.take(wanted.sample));
    for (const Kind& given : kinds()) {
      if (given.name != wanted.name) expect_refusal(wanted, given.sample, "this is " + given.name);
    }
  }
}

TEST(MixUp, OfDigitsForBytesSaysWhatTheyStandFor) {
  for (const Kind& wanted : kinds()) {
    expect_refusal(wanted, characters_of(key), "hexadecimal digits for a region's key");
  }
}

}  // namespace
}  // namespace polyrail::stored
