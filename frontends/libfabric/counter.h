// A counter: of an endpoint's own operations as they are delivered, and of what peers do to
// regions.
#pragma once

#include <polyrail/region.h>
#include <rdma/fi_eq.h>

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

  Counter(Domain& owner, const fi_cntr_attr* attributes, void* context);

  void control(int command, void* argument) const { control_waiting(command, argument); }

  // These need the domain's lock.
  void count(bool succeeded) noexcept {
    ++(succeeded ? own_.succeeded : own_.failed);
    announce();
  }
  // From now on also counts `accesses`, FI_REMOTE_READ or FI_REMOTE_WRITE, to the region.
  void follow(const Region& region, std::uint64_t accesses);
  void stop_following(const Region& region) noexcept;
  // Makes progress first.
  Values look() noexcept;

  Values read() noexcept;
  int change(std::uint64_t Values::* which, std::uint64_t value, bool add) noexcept;
  int wait(std::uint64_t threshold, int timeout) noexcept;

 private:
  struct Followed {
    const Region* region = nullptr;
    std::uint64_t accesses = 0;

    [[nodiscard]] std::uint64_t count() const noexcept;
  };

  bool has_news() noexcept override;
  // A peer on this host reads and writes a region with no word to its owner.
  [[nodiscard]] bool has_silent_sources() const noexcept override { return !followed_.empty(); }
  [[nodiscard]] Values values() const noexcept;

  Values own_;  // to which the regions' counts are added, modulo 2^64
  Values seen_;
  std::vector<Followed> followed_;
};

}  // namespace polyrail::fi
