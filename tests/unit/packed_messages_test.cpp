// PackedMessages against a plain list. The seed replays a failure.
#include "engine/tag/packed_messages.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <random>

namespace polyrail::engine {
namespace {

class PackedAndListed {
 public:
  explicit PackedAndListed(unsigned seed)
      : random_(seed), tags_(pick<std::uint64_t>({1, 4, 1000})) {}

  void step(bool growing) {
    const std::uint64_t choice = below(200);
    if (choice == 0) {
      orphan_all();
    } else if (choice < 3) {
      shrink();
    } else if (listed_.empty() || choice < (growing ? 130U : 50U)) {
      push();
    } else if (choice % 4 == 0) {
      fill();
    } else {
      remove();
    }
    compare_searches();
  }

  void compare_all() const {
    ASSERT_EQ(packed_->size(), listed_.size());
    Index index = packed_->first();
    for (const Listed& listed : listed_) {
      ASSERT_EQ(index, listed.index);
      compare(listed);
      index = packed_->next(index);
    }
    ASSERT_EQ(index, PackedMessages::none);
  }

 private:
  using Index = PackedMessages::Index;

  struct Listed {
    Unexpected message;  // with no payload
    std::vector<std::byte> payload{};
    Index index = PackedMessages::none;

    [[nodiscard]] bool awaits_payload() const { return message.rts && !message.orphan; }
  };

  std::uint64_t below(std::uint64_t bound) { return random_() % bound; }
  template <typename Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }
  std::list<Listed>::iterator any_listed() {
    return std::next(listed_.begin(), static_cast<std::ptrdiff_t>(below(listed_.size())));
  }
  std::uint64_t any_tag() { return below(tags_) << pick({0U, 40U}); }

  // Gives the message a payload, and now and then a copy for the store to own.
  PackedMessages::Payload make_payload(Listed& listed) {
    listed.payload.resize(listed.message.heading.length);
    std::ranges::generate(listed.payload, [&] { return static_cast<std::byte>(random_()); });
    if (below(2) == 0) return nullptr;
    auto owned = std::make_unique<std::byte[]>(listed.payload.size());
    std::ranges::copy(listed.payload, owned.get());
    return owned;
  }

  void push() {
    Listed listed{.message = {.heading = {.peer = {},
                                          .flags = static_cast<std::uint8_t>(below(16)),
                                          .tag = any_tag(),
                                          .data = random_(),
                                          .send = ++sends_,
                                          .length = pick<std::size_t>({0, 1, 8, 9, 100})},
                              .rts = below(2) == 0}};
    Unexpected& message = listed.message;
    if (message.rts && below(4) == 0)
      message.heading.length = pick<std::size_t>({UINT16_MAX, UINT16_MAX + 1, PTRDIFF_MAX});
    if (message.rts && below(4) == 0) {
      message.offer = {.address = 4096,
                       .ticket = std::bit_cast<wire::Ticket>(std::uint64_t{random_()})};
      message.offer_key = {.kind = 1, .key = random_()};
    }
    PackedMessages::Payload owned = message.rts ? nullptr : make_payload(listed);
    Unexpected given = message;
    given.payload = listed.payload;
    packed_->push(given, std::move(owned));
    listed.index = listed_.empty() ? packed_->first() : packed_->next(listed_.back().index);
    compare(listed_.emplace_back(std::move(listed)));
  }

  void fill() {
    Listed& listed = *any_listed();
    if (!listed.awaits_payload() || listed.message.heading.length > 100) return;
    listed.message = {.heading = listed.message.heading, .stashed = below(2) == 0};
    PackedMessages::Payload owned = make_payload(listed);
    packed_->fill(listed.index, listed.payload, std::move(owned), listed.message.stashed);
    compare(listed);
  }

  void remove() {
    const auto listed = below(2) == 0 ? listed_.begin() : any_listed();
    compare(*listed);
    const PackedMessages::Payload storage = packed_->remove(listed->index);
    const std::vector<std::byte>& payload = listed->payload;
    if (payload.size() > sizeof(std::uint64_t)) {
      ASSERT_NE(storage, nullptr);
      EXPECT_TRUE(std::ranges::equal(std::span(storage.get(), payload.size()), payload));
    }
    listed_.erase(listed);
  }

  void orphan_all() {
    const Status status = pick({Status::peer_dead, Status::peer_reset});
    std::uint32_t open_rts = 0;
    for (Listed& listed : listed_) {
      if (listed.awaits_payload()) {
        listed.message.status = status;
        ++open_rts;
      }
      listed.message.orphan = true;
    }
    EXPECT_EQ(packed_->orphan_all(status), open_rts);
  }

  void shrink() {
    packed_ = packed_->shrunk();
    EXPECT_EQ(packed_->capacity(), listed_.size());
    EXPECT_EQ(packed_->peer_index(), 7U);
    Index index = packed_->first();
    for (Listed& listed : listed_) listed.index = std::exchange(index, packed_->next(index));
  }

  void compare(const Listed& listed) const {
    const auto fields = [](const Unexpected& message) {
      const Heading& heading = message.heading;
      // Nothing is sent in answer to the others, so their ids need not be kept.
      const bool is_owed_answer =
          !message.orphan && (message.rts || heading.has(wire::flag::confirm_match));
      return std::tuple(heading.flags, heading.tag, heading.data, heading.length,
                        is_owed_answer ? heading.send : 0, message.rts, message.stashed,
                        message.orphan, static_cast<int>(message.status), message.offer.address,
                        std::bit_cast<std::uint64_t>(message.offer.ticket), message.offer_key.key);
    };
    const Unexpected read = packed_->read(listed.index);
    EXPECT_EQ(fields(read), fields(listed.message));
    EXPECT_TRUE(std::ranges::equal(read.payload, listed.payload));
  }

  template <typename Wanted>
  [[nodiscard]] Index earliest(Wanted wanted) const {
    const auto found = std::ranges::find_if(listed_, wanted);
    return found != listed_.end() ? found->index : PackedMessages::none;
  }

  void compare_searches() {
    const bool present = !listed_.empty() && below(2) == 0;
    const Heading heading =
        present ? any_listed()->message.heading
                : Heading{.peer = {}, .flags = 1, .tag = any_tag(), .send = below(sends_ + 1)};
    const bool tagged = heading.has(wire::flag::tagged);
    for (const std::uint64_t ignore : {std::uint64_t{0}, pick<std::uint64_t>({1, 6, UINT64_MAX})}) {
      EXPECT_EQ(packed_->find({.tag = heading.tag, .source = 3, .tagged = tagged}, ignore),
                earliest([&](const Listed& listed) {
                  const Heading& other = listed.message.heading;
                  return other.has(wire::flag::tagged) == tagged &&
                         (other.tag | ignore) == (heading.tag | ignore);
                }));
    }
    EXPECT_EQ(packed_->find_rts(heading.send), earliest([&](const Listed& listed) {
                return listed.awaits_payload() && listed.message.heading.send == heading.send;
              }));
  }

  std::mt19937_64 random_;
  std::uint64_t tags_;
  std::uint64_t sends_ = 0;
  std::unique_ptr<PackedMessages> packed_ = std::make_unique<PackedMessages>(7);
  std::list<Listed> listed_;
};

TEST(PackedStore, HoldsAndFindsWhatAPlainListWould) {
  for (unsigned seed = 1; seed <= 20 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    PackedAndListed both(seed);
    for (int step = 0; step < 2000 && !HasFailure(); ++step) {
      both.step(step % 1000 < 500);
      if (step % 50 == 49) both.compare_all();
    }
  }
}

}  // namespace
}  // namespace polyrail::engine
