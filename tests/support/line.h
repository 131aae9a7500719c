// A side channel between two processes of a test, which owes nothing to the library.
#pragma once

#include <span>
#include <utility>

#include "support/descriptor.h"
#include "support/pattern.h"

namespace polyrail::test {

// Calls that wait throw if the other end has gone, or after `patience`.
class Line {
 public:
  static std::pair<Line, Line> make_pair();

  void put_bytes(std::span<const std::byte> bytes) const;
  [[nodiscard]] Buffer get_bytes() const;
  void put(std::uint64_t number) const;
  [[nodiscard]] std::uint64_t get() const;
  // Whether get() would return at once.
  [[nodiscard]] bool ready() const;

  // Returns once both ends have called it.
  void meet() const;
  // Returns once the other end has hung up too, or is gone.
  void hang_up() const;

 private:
  Descriptor socket_;
};

}  // namespace polyrail::test
