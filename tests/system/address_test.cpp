// The forms of an address, and what becomes of a damaged one.
#include <gmock/gmock.h>

#include "support/path.h"

namespace polyrail::test {
namespace {

Address compact_form(const Address& address) { return Address::from_bytes(address.compact()); }

void with_address(const std::function<void(const Address&)>& body) {
  isolated([&] { body(Endpoint(Context({.rails = "shm,tcp:lo"})).address()); });
}

Status parse(ConstBytes bytes) {
  return thrown_by([&] { Address::from_bytes(bytes); });
}

Status parse_text(std::string_view text) {
  return thrown_by([&] { Address::from_text(text); });
}

TEST(Addresses, SurviveEveryForm) {
  with_address([](const Address& address) {
    EXPECT_EQ(Address::from_bytes(address.bytes()).text(), address.text());
    EXPECT_EQ(Address::from_text(address.text()).text(), address.text());
    EXPECT_EQ(Address::from_text(" " + address.text() + "\r\n").text(), address.text());
    EXPECT_EQ(compact_form(address).compact(), address.compact());
    EXPECT_THAT(address.text(), testing::MatchesRegex("[[:graph:]]+"));
  });
}

TEST(Addresses, WithAnyBitFlippedOrOfAnyOtherLengthAreRefused) {
  with_address([](const Address& whole) {
    for (const Address& address : {whole, compact_form(whole)}) {
      Buffer bytes(address.bytes().begin(), address.bytes().end());
      for (std::size_t at = 0; at < bytes.size(); ++at) {
        EXPECT_EQ(parse(ConstBytes(bytes).first(at)), Status::invalid_argument) << at;
        for (unsigned bit = 0; bit < 8; ++bit) {
          bytes[at] ^= std::byte{1} << bit;
          EXPECT_EQ(parse(bytes), Status::invalid_argument) << at;
          bytes[at] ^= std::byte{1} << bit;
        }
      }
      bytes.emplace_back();
      EXPECT_EQ(parse(bytes), Status::invalid_argument);
    }
    EXPECT_EQ(parse(Buffer(Address::compact_bytes)), Status::invalid_argument);
    EXPECT_EQ(parse(pattern(mib, 1)), Status::invalid_argument);
  });
}

TEST(Addresses, WithDamagedTextAreRefusedInPlainWords) {
  with_address([](const Address& address) {
    const std::string text = address.text();
    for (std::size_t at = 0; at < text.size(); ++at) {
      EXPECT_EQ(parse_text(text.substr(0, at)), Status::invalid_argument) << at;
      for (const char wrong : {text[at] == '0' ? '1' : '0', '-', ' ', '\0', '\xff'}) {
        std::string damaged = text;
        damaged[at] = wrong;
        EXPECT_EQ(parse_text(damaged), Status::invalid_argument) << damaged;
      }
    }
    EXPECT_EQ(parse_text(text + text), Status::invalid_argument);
    EXPECT_THAT([] { Address::from_text("localhost:5000"); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("address")));
  });
}

PATH_SUITE(ShortNames, remote_paths);

TEST_P(ShortNames, ReachThePeerAndGiveTheSameOneInEitherOrder) {
  on_path([&] {
    Child child = spawn(config, [](Side& side) {
      EXPECT_EQ(side.finish(side.endpoint.receive(any_peer, 1, {})).peer, side.peer);
      EXPECT_EQ(side.endpoint.add_peer(compact_form(side.peer_address)), side.peer);
    });
    Endpoint endpoint{Context(config)};
    const Address full = swap_addresses(endpoint, child.line());
    const Peer peer = endpoint.add_peer(compact_form(full));
    EXPECT_EQ(endpoint.wait(endpoint.send(peer, 1, {}), patience).status, Status::ok);
    EXPECT_EQ(endpoint.peer_info(peer).address.text(), full.text()) << "comes with the handshake";
    EXPECT_EQ(endpoint.add_peer(full), peer);
    EXPECT_EQ(endpoint.add_peer(compact_form(endpoint.address())),
              endpoint.add_peer(endpoint.address()));
    child.line().hang_up();
  });
}

TEST_P(ShortNames, NameAPeerThatMadeContactFirst) {
  on_path([&] {
    Child child = spawn(config, [](Side& side) { side.send(1, 0); });
    Endpoint endpoint{Context(config)};
    const Address full = swap_addresses(endpoint, child.line());
    const Completion received = endpoint.wait(endpoint.receive(any_peer, 1, {}), patience);
    ASSERT_EQ(received.status, Status::ok);
    EXPECT_EQ(endpoint.add_peer(compact_form(full)), received.peer);
    EXPECT_EQ(endpoint.peer_info(received.peer).address.text(), full.text());
    child.line().hang_up();
  });
}

}  // namespace
}  // namespace polyrail::test
