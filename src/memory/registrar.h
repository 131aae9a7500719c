// A device that has to pin memory before it can reach it. Any thread may call it.
#pragma once

#include <polyrail/operation.h>
#include <polyrail/region.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

#include "base/cost.h"
#include "base/immovable.h"

namespace polyrail::memory {

constexpr bool allows(Access held, Access wanted) noexcept { return (held | wanted) == held; }

struct Pin {
  std::uint64_t key = 0;   // what a peer names the range by
  void* handle = nullptr;  // the registrar's own
};

class GpuPins;

class Registrar : Immovable {
 public:
  struct Facts {
    std::string_view name;  // "knem"
    Cost cost;              // of one pin()
    std::uint64_t max_pins = UINT64_MAX;
    std::uint64_t max_bytes = UINT64_MAX;
    bool locks_memory = false;    // its pins count against RLIMIT_MEMLOCK
    bool spoilt_by_fork = false;  // on any kernel, a fork makes its pinned pages copy-on-write
    // Peers that are not trusted with other memory get the keys of its pins for reading. So such a
    // pin has only the bytes that were asked for, and no other right.
    bool lends_to_strangers = false;
  };

  virtual ~Registrar() = default;

  [[nodiscard]] virtual Facts facts() const noexcept = 0;
  // Returns 0 or errno. A pin holds the pages that are there now, whatever is mapped there later.
  virtual int pin(ConstBytes range, Access access, Pin& made) noexcept = 0;
  // Pins GPU memory likewise. `dmabuf` starts with the range's first page, or is -1.
  virtual int pin_gpu(ConstBytes /*range*/, int /*dmabuf*/, Access /*access*/,
                      Pin& /*made*/) noexcept {
    return EOPNOTSUPP;
  }
  // Gives null unless the device keeps pins of GPU memory.
  [[nodiscard]] virtual GpuPins* gpu_pins() noexcept { return nullptr; }
  // Explains to people why a pin of so many bytes gave this error.
  [[nodiscard]] virtual std::string explain(std::size_t /*bytes*/, bool /*on_gpu*/,
                                            int error) const {
    return std::generic_category().message(error);
  }
  virtual void unpin(const Pin& pin) noexcept = 0;
};

}  // namespace polyrail::memory
