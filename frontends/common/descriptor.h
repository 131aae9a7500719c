// An owned descriptor of a front end. Unlike the library's, it stays open in a forked child.
#pragma once

#include <unistd.h>

#include "os/fd_owner.h"
#include "os/standard_descriptors.h"

namespace polyrail {

inline void close_descriptor(int number) noexcept { ::close(number); }

class Descriptor : public os::FdOwner<close_descriptor> {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) noexcept : FdOwner(number) {}

  // `call` gives a close-on-exec descriptor, or -1 and errno. The result is never 0, 1 or 2.
  template <typename Call>
  static Descriptor open(Call call) noexcept {
    return Descriptor(os::open_above_standard(call));
  }
};

}  // namespace polyrail
