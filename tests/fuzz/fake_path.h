// Direct copies with a peer whose memory does not exist. The input decides how each step goes.
#pragma once

#include "fuzz/fuzz.h"
#include "rail/direct.h"

namespace polyrail::fuzz {

class FakePath final : public rail::DirectPath {
 public:
  explicit FakePath(Input& input) : input_(input) {}

  rail::Terms terms(ConstBytes /*buffer*/, Access /*access*/) override {
    return {.reach = pick_reach()};
  }
  rail::Loan lend(ConstBytes /*buffer*/, Access /*access*/, rail::Method /*method*/) override {
    return {.key = {.kind = input_.below(2)}};
  }
  [[nodiscard]] std::string why_refused() const override { return "the fuzzer said so"; }
  [[nodiscard]] bool peer_declines() const noexcept override { return false; }

  std::unique_ptr<rail::DirectSend> offer(ConstBytes source, wire::Offer& offer) override {
    offer.address = 1;
    return std::make_unique<Send>(*this, source);
  }
  rail::Acceptance accept(const wire::Offer& /*offer*/, const wire::RailKey& /*key*/,
                          Bytes destination) override {
    if (input_.one_in(8)) return {.refused = input_.one_in(2)};
    return {.copy = std::make_unique<Receive>(*this, destination)};
  }

  void admit() override {}
  std::unique_ptr<rail::Window> open(const memory::RegionDescriptor& shape) override {
    return input_.one_in(8) ? nullptr : std::make_unique<Window>(*this, shape.key.places);
  }
  [[nodiscard]] rail::Reach reach_without_window() const noexcept override { return {}; }
  std::unique_ptr<rail::CopyOwner> own_copy(std::uint64_t pieces) override {
    return std::make_unique<CopyOwner>(*this, pieces);
  }
  std::unique_ptr<rail::CopyHelper> help_copy(wire::Ticket /*ticket*/, std::uint64_t pieces,
                                              std::span<const wire::Place> places) override {
    if (pieces > rail::CopyOwner::most_pieces) return nullptr;
    return std::make_unique<CopyHelper>(*this, pieces, places);
  }

  // In the middle of every copy that it has a share in.
  bool peer_stopped = false;

 private:
  using Step = rail::Step;
  using CopyResult = rail::CopyResult;

  // The peer's share of a copy into our memory.
  struct OpenClaim {
    explicit OpenClaim(const FakePath& of) : path(of), open(of.peer_stopped) {}
    ~OpenClaim() { check(quiet(), "a buffer was given back while the peer could write to it"); }
    [[nodiscard]] bool quiet() const { return !(open &= path.peer_stopped); }

    const FakePath& path;
    mutable bool open;
  };

  struct FarMemory {
    CopyResult copy(rail::CopyMode course, std::span<const rail::Stretch> stretches) const {
      const CopyResult touch = path.pick_touch();
      for (const rail::Stretch& stretch : stretches) {
        check_bounds(stretch);
        const Bytes local(stretch.local, stretch.length);
        if (course.direction == rail::Direction::in) fill(local, plain);
        check(!has_hidden(local), "a direct copy shows what it may not");
      }
      return touch;
    }
    void check_bounds(const rail::Stretch& stretch) const {
      const wire::Place& place = places.at(stretch.place);
      check(wire::RailKey{.base = place.address, .length = place.length}.covers(stretch.remote,
                                                                                stretch.length),
            "a direct copy leads out of the peer's buffer");
    }

    FakePath& path;
    std::vector<wire::Place> places;
  };

  struct Send final : rail::DirectSend {
    Send(FakePath& of, ConstBytes from) : path(of), source(from) {}
    bool join(const wire::Destination& destination, const wire::RailKey& /*key*/) override {
      return !std::exchange(joined, true) && destination.length - 1 < source.size();
    }
    Step advance() override {
      check(!has_hidden(source), "a send is copied after its end");
      return path.input_.one_in(2) ? Step::copied : Step::finished;
    }
    bool stop() noexcept override { return !path.input_.one_in(4); }

    FakePath& path;
    ConstBytes source;
    bool joined = false;
  };

  struct Receive final : rail::DirectReceive {
    Receive(FakePath& of, Bytes into) : path(of), buffer(into), claim(of) {}
    [[nodiscard]] wire::Destination destination() const override {
      return {.address = 1, .length = buffer.size(), .piece_bytes = 4096};
    }
    Step advance() override {
      fill(buffer, plain);
      const Step step = path.input_.pick(
          {Step::finished, Step::copied, Step::waiting, Step::refused, Step::withdrawn});
      return step == Step::finished && !claim.quiet() ? Step::waiting : step;
    }
    bool stop() noexcept override { return true; }
    [[nodiscard]] bool quiet() noexcept override { return claim.quiet(); }

    FakePath& path;
    Bytes buffer;
    OpenClaim claim;
  };

  struct Window final : rail::Window {
    Window(FakePath& path, const std::vector<wire::Place>& places)
        : far{path, places}, way(path.pick_reach()) {
      way.cost.per_byte = 1;
    }
    [[nodiscard]] const rail::Reach& reach() const noexcept override { return way; }
    [[nodiscard]] bool current() const noexcept override { return !far.path.input_.one_in(16); }
    CopyResult copy(rail::CopyMode course,
                    std::span<const rail::Stretch> stretches) noexcept override {
      return far.copy(course, stretches);
    }
    CopyResult apply(memory::Arithmetic /*arithmetic*/, const rail::Stretch& values,
                     memory::Operands& operands) noexcept override {
      far.check_bounds(values);
      operands.previous = std::fill_n(operands.previous, values.length, plain);
      return far.path.pick_touch();
    }
    CopyResult count(wire::Verb /*verb*/) noexcept override { return far.path.pick_touch(); }

    FarMemory far;
    rail::Reach way;
  };

  // Its helper gives back the one piece that it ever takes.
  struct CopyOwner final : rail::CopyOwner {
    CopyOwner(const FakePath& path, std::uint64_t pieces) : helper(path), left(pieces) {}
    [[nodiscard]] wire::Ticket ticket() const noexcept override { return {}; }
    bool claim() noexcept override { return left > (quiet() ? 0 : 1) && take_one(left); }
    [[nodiscard]] bool whole() const noexcept override { return left == 0; }
    void halt() noexcept override {}
    [[nodiscard]] bool quiet() const noexcept override { return helper.quiet(); }

    OpenClaim helper;
    std::uint64_t left;
  };

  struct CopyHelper final : rail::CopyHelper {
    CopyHelper(FakePath& path, std::uint64_t pieces, std::span<const wire::Place> places)
        : far{path, {places.begin(), places.end()}}, left(std::min<std::uint64_t>(pieces, 8)) {}
    bool claim() noexcept override { return take_one(left); }
    bool copy(rail::CopyMode course, std::span<const rail::Stretch> stretches) noexcept override {
      return far.copy(course, stretches) == CopyResult::done;
    }
    void finish(bool /*copied*/) noexcept override {}

    FarMemory far;
    std::uint64_t left;
  };

  static bool take_one(std::uint64_t& left) {
    if (left == 0) return false;
    --left;
    return true;
  }

  rail::Reach pick_reach() {
    return {.method = static_cast<rail::Method>(input_.below(8) * input_.below(2) / 2),
            .forced = true,
            .refused = input_.one_in(8)};
  }
  CopyResult pick_touch() {
    return input_.one_in(4) ? static_cast<CopyResult>(input_.below(4)) : CopyResult::done;
  }

  Input& input_;
};

}  // namespace polyrail::fuzz
