// A counter: of an endpoint's own operations as they are delivered, and of what peers do to
// regions.
#pragma once

#include <polyrail/region.h>
#include <rdma/fi_eq.h>

#include <array>
#include <cstdint>
#include <vector>

#include "object.h"
#include "reporter.h"

namespace polyrail::fi {

class Counter final : public Object<Counter, fid_cntr>, public Reporter {
 public:
  struct Values {
    std::uint64_t succeeded = 0;
    std::uint64_t failed = 0;

    friend bool operator==(Values, Values) = default;
  };

  enum Binding : std::uint8_t { to_region, to_endpoint };

  Counter(Domain& owner, const fi_cntr_attr* attributes, void* context);

  void control(int command, void* argument) const { control_waiting(command, argument); }

  // These need the domain's lock.
  void count(bool succeeded) noexcept {
    ++(succeeded ? own_.succeeded : own_.failed);
    announce();
  }
  // From now on also counts `accesses`, FI_REMOTE_READ or FI_REMOTE_WRITE, to the region. Those
  // that both of its bindings ask for count once.
  void follow(const Region& region, Binding binding, std::uint64_t accesses);
  void stop_following(const Region& region, Binding binding) noexcept;
  // Makes progress first.
  Values look() noexcept;

  Values read() noexcept;
  int change(std::uint64_t Values::* which, std::uint64_t value, bool add) noexcept;
  int wait(std::uint64_t threshold, int timeout);

 private:
  struct Followed {
    const Region* region = nullptr;
    std::array<std::uint64_t, 2> accesses{};  // by Binding

    [[nodiscard]] std::uint64_t count(const RegionCounts& counts) const noexcept;
  };

  bool has_news() noexcept override;
  // A peer on this host reads and writes a region with no word to its owner.
  [[nodiscard]] bool has_silent_sources() const noexcept override { return !followed_.empty(); }
  void set_accesses(Followed& followed, Binding binding, std::uint64_t accesses) noexcept;
  [[nodiscard]] Values values() const noexcept;

  Values own_;  // to which the regions' counts are added, modulo 2^64
  Values seen_;
  std::vector<Followed> followed_;
};

}  // namespace polyrail::fi
