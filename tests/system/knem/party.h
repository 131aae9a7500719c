// Two processes on a host that forbids cross-memory attach and has KNEM, which is a model here.
#pragma once

#include <gtest/gtest.h>
#include <sys/syscall.h>

#include "models/knem_model.h"
#include "support/sandbox.h"
#include "support/side.h"

namespace polyrail::test {

// A side that keeps its context at hand.
struct Party : Side {
  Party(const Context& its, Line& to_peer)
      : Side(std::make_shared<Endpoint>(its), to_peer), context(its) {}

  [[nodiscard]] CacheInfo cache() const { return context.caches().at(0); }
  [[nodiscard]] std::uint64_t direct() const { return traffic("shm").bytes_direct; }

  [[nodiscard]] Region publish(Bytes buffer) const {
    Region region = context.expose(buffer, Access::read_write);
    line.put_bytes(region.key());
    return region;
  }
  Remote import() { return endpoint.import(peer, line.get_bytes()); }
  void send_from(ConstBytes buffer, std::uint64_t tag) {
    EXPECT_EQ(outcome(endpoint.send(peer, tag, buffer)), Status::ok);
  }

  Context context;
};

using Play = std::function<void(Party&)>;

inline void forbid_attach() {
  deny_system_calls({SYS_process_vm_readv, SYS_process_vm_writev}, EPERM);
}

// `first` runs in this process. Neither context ends until both have finished.
inline void play(const Config& config, const Play& first, const Play& second) {
  const auto take_part = [&](Line& line, const Play& script, Child* other) {
    Party party(Context(config), line);
    party.other = other;
    party.greet();
    script(party);
    line.hang_up();
  };
  Child child([&](Line& line) { take_part(line, second, nullptr); });
  take_part(child.line(), first, &child);
}

inline void run(const Play& first, const Play& second, Config config = {}) {
  config.rails = "shm";
  isolated([&] {
    load_knem();
    forbid_attach();
    play(config, first, second);
    EXPECT_EQ(knem_counts().cut_short, 0U);
  });
}

}  // namespace polyrail::test
