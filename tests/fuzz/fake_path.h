// Direct copies with a peer whose memory hardly exists. The input decides how each step goes.
#pragma once

#include "engine/core/engine.h"
#include "fuzz/fuzz.h"

namespace polyrail::fuzz {

class FakePath final : public rail::DirectPath {
 public:
  explicit FakePath(Input& input) : input_(input) {}

  [[nodiscard]] std::shared_ptr<rail::Neighbour> neighbour() const { return peer_; }

  rail::Terms terms(ConstBytes /*buffer*/, Access /*access*/) override {
    return {.reach = pick_reach()};
  }
  rail::Loan lend(ConstBytes /*buffer*/, Access /*access*/, rail::Method /*method*/) override {
    return {.key = {.kind = input_.below(2)}};
  }
  std::vector<std::byte> share(memory::LocalRegion& region) override { return region.key; }

  // A helper would go on through as many pieces as an invitation has bytes.
  std::unique_ptr<rail::PeerMemory> reach(std::span<const wire::Place> places) override {
    auto memory = std::make_unique<Memory>(*this, places);
    memory->copies_left = 8;
    return memory;
  }
  rail::Acceptance accept(std::uint64_t address, std::uint64_t length,
                          const wire::RailKey& /*key*/) override {
    if (input_.one_in(8)) return {.refused = input_.one_in(2)};
    const wire::Place place{.address = address, .length = length};
    return {.source = std::make_unique<Memory>(*this, std::span(&place, 1))};
  }
  std::unique_ptr<rail::Window> open(const memory::RegionDescriptor& region) override {
    if (input_.one_in(8)) return nullptr;
    auto memory = std::make_unique<Memory>(*this, region.key.places);
    memory->reach.cost.per_byte = 1;
    std::vector<std::byte*> mapped;
    if (memory->reach.method == rail::Method::mapped) mapped = memory->map();
    entry_.key_digest = input_.one_in(16) ? 0 : region.key_digest;
    return std::make_unique<rail::Window>(rail::Window{.memory = std::move(memory),
                                                       .mapped = std::move(mapped),
                                                       .entry = &entry_,
                                                       .key_digest = region.key_digest,
                                                       .touching = &touching_,
                                                       .shut = &peer_->never,
                                                       .counted = region.key.counted});
  }

  [[nodiscard]] std::string why_refused() const override { return "the fuzzer said so"; }

  // Gives a slot of the peer's for an offer. Invitations use the first, which this leaves out.
  static wire::Ticket ticket_for(std::uint64_t send) {
    return {.slot = 1 + static_cast<std::uint32_t>(send % (slots - 1))};
  }

  // A stopped peer is in the middle of a piece of every copy that the engine leads. When it goes
  // on, it gives those pieces back.
  void set_stopped(bool stopped) {
    stopped_ = stopped;
    if (stopped) return;
    stuck_.clear();
    for (rail::Slot& slot : peer_->words)
      slot.word &= ~(rail::claim_word::open | rail::claim_word::withdrawn);
  }
  [[nodiscard]] bool is_stopped() const { return stopped_; }

  // Follows each call of the engine.
  void watch(engine::Engine& engine) {
    for (const std::uint64_t id : stuck_) {
      const engine::Op* const op = engine.ops.find(id);
      check(op != nullptr && op->transfer && op->transfer->claims,
            "a buffer was given back while the peer could write to it");
    }
    engine_ = &engine;
    stop_in_all();
  }

 private:
  using CopyResult = rail::CopyResult;
  static constexpr std::uint32_t slots = 32;

  struct Peer final : rail::Neighbour {
    Peer() {
      shut = declining = &never;
      own_slots = std::span(words).first(slots);
      peer_slots = std::span(words).last(slots);
    }
    [[nodiscard]] bool is_present() const noexcept override { return true; }

    std::array<rail::Slot, std::size_t{2} * slots> words{};
    const std::atomic<std::uint32_t> never{0};
  };

  struct Memory final : rail::PeerMemory {
    Memory(FakePath& of, std::span<const wire::Place> given)
        : path(of), places(given.begin(), given.end()) {
      reach = path.pick_reach();
    }

    CopyResult copy(rail::CopyMode mode,
                    std::span<const rail::Stretch> stretches) noexcept override {
      if (copies_left == 0) return CopyResult::refused;
      --copies_left;
      path.stop_in_all();  // A short receive has no later pass to be caught in.
      const CopyResult result = path.pick_result();
      for (const rail::Stretch& stretch : stretches) {
        const wire::Place& place = places.at(stretch.place);
        check(stretch.remote - place.address <= place.length &&
                  stretch.length <= place.length - (stretch.remote - place.address),
              "a direct copy leads out of the peer's buffer");
        const Bytes local(stretch.local, stretch.length);
        if (mode.direction == rail::Direction::in) fill(local, plain);
        check(!has_hidden(local), "a direct copy shows what it may not");
      }
      return result;
    }

    // Backs the places with real memory, unless a damaged key has made them vast.
    std::vector<std::byte*> map() {
      std::vector<std::byte*> bases;
      const auto is_vast = [](const wire::Place& place) { return place.length > (1U << 20U); };
      if (places.size() > 2 || std::ranges::any_of(places, is_vast)) {
        reach.method = rail::Method::attach;
        return bases;
      }
      for (const wire::Place& place : places) {
        const std::size_t offset = place.address % 8;  // A mapping keeps the alignment.
        bases.push_back(&backing.emplace_back(offset + place.length + 1, plain)[offset]);
      }
      return bases;
    }

    FakePath& path;
    std::vector<wire::Place> places;
    std::vector<Buffer> backing;
    std::size_t copies_left = SIZE_MAX;
  };

  void stop_in_all() {
    if (!stopped_ || engine_ == nullptr) return;
    engine_->ops.for_each_live([&](const engine::Op& op) {
      if (op.transfer && op.transfer->claims && std::ranges::count(stuck_, op.id()) == 0)
        stop_in(op);
    });
  }

  // The peer may instead have read the whole of a send, or have withdrawn its own.
  void stop_in(const engine::Op& op) {
    namespace bits = rail::claim_word;
    const rail::Claims& claims = *op.transfer->claims;
    const bool receives = op.state == engine::State::receiving;
    auto& word = (receives ? peer_->peer_slots : peer_->own_slots)[claims.ticket().slot].word;
    if (op.state == engine::State::awaiting && input_.one_in(4)) word |= bits::whole;
    if ((!receives && op.state != engine::State::direct) || claims.is_withdrawn()) return;
    if (input_.one_in(8)) {
      word |= bits::withdrawn;
    } else {
      word |= bits::open;
      stuck_.push_back(op.id());
    }
  }

  rail::Reach pick_reach() {
    return {.method = static_cast<rail::Method>(input_.below(8) * input_.below(2) / 2),
            .forced = true,
            .refused = input_.one_in(8)};
  }
  // A key that has gone stale stays so for its window.
  CopyResult pick_result() {
    const auto result =
        input_.one_in(4) ? static_cast<CopyResult>(input_.below(4)) : CopyResult::done;
    if (result == CopyResult::stale) entry_.key_digest = 0;
    return result;
  }

  Input& input_;
  engine::Engine* engine_ = nullptr;
  std::shared_ptr<Peer> peer_ = std::make_shared<Peer>();
  memory::DirectoryEntry entry_{};
  std::atomic<std::uint64_t> touching_{0};
  bool stopped_ = false;
  std::vector<std::uint64_t> stuck_;  // the ops that the peer has a piece of
};

}  // namespace polyrail::fuzz
