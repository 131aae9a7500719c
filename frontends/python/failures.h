// The failures that the application has not been told of. The dispatcher takes every completion, so
// to the library they all count as told. All of it needs the interpreter's lock.
#pragma once

#include <map>

#include "job.h"

namespace polyrail::python {

class Failures {
 public:
  // Records how a job has ended. It runs no Python code.
  void note(const Job& job);
  // A failed flush or notification tells of the writes before it too.
  void tell(const Job& job) noexcept;
  // How a write that this flush or notification follows has failed, or ok.
  [[nodiscard]] Status of_writes_before(const Job& job) const noexcept;
  // A removed peer's failed writes count again if it is added again. Only the latest of all such
  // writes are kept.
  void note_removal(Peer peer) noexcept;

  // Logs the failure of a job whose Transfer has gone, if it has one.
  void log(const Job& job) noexcept;
  // Logs how many were left out because they repeated a recent one.
  void log_repeats() noexcept;
  // Logs every failure that nobody has looked at yet, and then the repeats.
  void log_all() noexcept;

 private:
  using Kind = std::pair<Operation, Status>;
  struct Write {
    Peer peer;
    std::uint64_t identity;
    Status status;
    bool dropped = false;
    bool removed = false;
  };
  struct Repeats {
    Clock::time_point quiet_until;
    std::uint64_t count = 0;
  };

  // Whether a flush or notification comes after the write with this order.
  static bool covers(const Job& job, std::uint64_t order, const Write& write) noexcept;
  void note_dropped(const Job& job) noexcept;
  void log(Kind kind) noexcept;

  std::map<std::uint64_t, Kind> unlogged_;  // by the job's order, as is the next
  std::map<std::uint64_t, Write> writes_;
  std::map<Kind, Repeats> repeats_;
};

}  // namespace polyrail::python
