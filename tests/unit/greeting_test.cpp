#include "wire/greeting.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "base/bytes.h"

namespace polyrail::wire {
namespace {

class Sealing : public testing::Test {
 protected:
  [[nodiscard]] std::vector<std::byte> sealed(std::size_t address_bytes) const {
    return seal_terms(key, Type::response, terms, std::vector(address_bytes, std::byte{0xa5}));
  }

  const AddressInfo dialled{.identity = 7, .secret = {std::byte{1}}, .ips = {}};
  const Nonce of_hello{std::byte{2}};
  const Nonce of_challenge{std::byte{3}};
  const LinkKey key = link_key(dialled, of_hello, of_challenge);
  const Terms terms{.incarnation = 1,
                    .known_incarnation = 2,
                    .epoch = 3,
                    .clock = 4,
                    .lane = 5,
                    .credit = 6,
                    .credit_held = 7,
                    .rts_held = 8,
                    .flags = 9,
                    .reason = Reason::full};
};

TEST_F(Sealing, GivesBackTheTermsAndTheAddressAndShowsNeither) {
  for (const std::size_t length : {std::size_t{0}, std::size_t{61}, max_address_bytes}) {
    const std::vector<std::byte> body = sealed(length);
    const Unsealed said = unseal_terms(key, Type::response, body).value_or(Unsealed{});
    EXPECT_EQ(std::memcmp(&said.terms, &terms, sizeof terms), 0);
    EXPECT_EQ(said.address, std::vector(length, std::byte{0xa5}));
    EXPECT_TRUE(std::ranges::search_n(body, 4, std::byte{0}).empty());
    EXPECT_TRUE(std::ranges::search_n(body, 4, std::byte{0xa5}).empty());
  }
}

TEST_F(Sealing, TakesAKeyThatDependsOnEveryByteOfTheSecretTheIdentityAndBothNonces) {
  const std::vector<std::byte> body = sealed(40);
  AddressInfo info = dialled;
  Nonce first = of_hello;
  Nonce second = of_challenge;
  const auto opens = [&] {
    return unseal_terms(link_key(info, first, second), Type::response, body).has_value();
  };
  for (const Bytes part : {Bytes(info.secret), std::as_writable_bytes(std::span(&info.identity, 1)),
                           Bytes(first), Bytes(second)}) {
    for (std::byte& byte : part) {
      byte ^= std::byte{1};
      EXPECT_FALSE(opens());
      byte ^= std::byte{1};
    }
  }
  info.port = 1;  // a compact address and a full one give the same key
  info.ips.resize(1);
  EXPECT_TRUE(opens());
  std::swap(first, second);
  EXPECT_FALSE(opens());
}

TEST_F(Sealing, DoesNotLetAResponsePassForAWelcome) {
  EXPECT_FALSE(unseal_terms(key, Type::welcome, sealed(40)));
  const std::vector<std::byte> welcome = seal_terms(key, Type::welcome, terms, {});
  EXPECT_FALSE(unseal_terms(key, Type::response, welcome));
  EXPECT_NE(load<std::uint64_t>(welcome.data()), load<std::uint64_t>(sealed(0).data()))
      << "the two share a key stream";
}

TEST_F(Sealing, NoticesAnyFlippedBit) {
  std::vector<std::byte> body = sealed(40);
  for (std::size_t bit = 0; bit < 8 * body.size(); ++bit) {
    body[bit / 8] ^= std::byte{1} << (bit % 8);
    EXPECT_FALSE(unseal_terms(key, Type::response, body)) << bit;
    body[bit / 8] ^= std::byte{1} << (bit % 8);
  }
}

TEST_F(Sealing, RefusesABodyThatIsCutShortOrHasGrown) {
  std::vector<std::byte> body = sealed(40);
  for (std::size_t length = 0; length < body.size(); ++length)
    EXPECT_FALSE(unseal_terms(key, Type::response, ConstBytes(body).first(length))) << length;
  body.emplace_back();
  EXPECT_FALSE(unseal_terms(key, Type::response, body));
}

TEST_F(Sealing, RefusesAnAddressPastTheLimitHoweverWellItIsSealed) {
  EXPECT_FALSE(unseal_terms(key, Type::response, sealed(max_address_bytes + 1)));
}

TEST(Nonces, DifferForEachSeedAndNumber) {
  std::set<Nonce> nonces;
  for (std::size_t at = 0; at < sizeof(NonceSeed); ++at) {
    NonceSeed seed{};
    seed[at] = std::byte{1};
    for (unsigned bit = 0; bit < 64; ++bit)
      nonces.insert(make_nonce(seed, std::uint64_t{1} << bit));
  }
  EXPECT_EQ(nonces.size(), 64 * sizeof(NonceSeed));
}

}  // namespace
}  // namespace polyrail::wire
