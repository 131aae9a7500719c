// Failures that concern one peer, and of which the application may not know yet. They outlast the
// peer's channels. gaps.h and failed_writes.h have the rules; this file holds only data.
#pragma once

#include <polyrail/status.h>

#include <cstdint>
#include <vector>

namespace polyrail::engine {

// A write or atomic that has failed, or a flush or notification that reports all those before it.
struct FailedRma {
  std::uint64_t op = 0;  // the application has been told once no op has this id
  std::uint64_t serial = 0;
  Status status = Status::ok;
  bool reports = false;
};

// What one side of the last channel that was up had counted, in units of credit.
struct Account {
  std::uint64_t incarnation = 0;  // of the sender's channel; 0 if there is nothing to compare
  std::uint32_t units = 0;
};

struct Untold {
  Account sent;             // our messages, unless that channel's end had left a gap anyway
  Account kept;             // those of the peer's that we have received, or still store
  bool settled = false;     // neither of those can show a loss
  Status gap = Status::ok;  // why messages may have been lost
  std::vector<std::uint64_t> witnesses;  // ops whose completions say so
  bool has_event = false;                // the peer's last peer_down says so too
  Status unflushed = Status::ok;         // what the next flush reports, while there is no channel
  std::uint64_t rma_ops = 0;             // posted so far; each has its number as its serial
  std::vector<FailedRma> failed;
  std::size_t prune_at = 0;  // the size at which `failed` is next cleared of what has been told

  void close_gap() noexcept {
    gap = Status::ok;
    witnesses = std::vector<std::uint64_t>();
  }
  [[nodiscard]] bool empty() const noexcept {
    return (settled || (sent.incarnation == 0 && kept.incarnation == 0)) && gap == Status::ok &&
           unflushed == Status::ok && failed.empty();
  }
};

}  // namespace polyrail::engine
