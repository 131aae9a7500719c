// An operation, what must outlast it, and what the application knows of it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "buffers.h"
#include "dispatcher.h"
#include "shared_ptr.h"

namespace polyrail::python {

// A filter names the messages that a receive takes.
struct Filter {
  [[nodiscard]] bool intersects(const Filter& other) const noexcept {
    return (from == other.from || from == any_peer || other.from == any_peer) &&
           (tag == other.tag || !tag || !other.tag);
  }

  Peer from;
  std::optional<std::uint64_t> tag;  // empty for any
};

struct Job final : Outcome, Counted {
  struct Held {
    Held() noexcept {}  // NOLINT(*-use-equals-default): that would first zero all of it

    Buffers buffers;
    std::shared_ptr<const Buffers> exposed;
    nb::object region;
    std::vector<std::byte> passed_on;  // a receive's whole message, if another left it that
  };

  // Only a receive is ever anything but posted; receives.h explains the other two.
  enum class Standing : std::uint8_t { posted, recalled, parked };

  explicit Job(Operation its_operation) : operation(its_operation) {}

  static void* operator new(std::size_t bytes);
  static void operator delete(void* block) noexcept;

  // Whether the job's `completion` can be shown to the application.
  [[nodiscard]] bool ended() const noexcept { return standing == Standing::posted && done(); }

  // Keeps what posting it gave, and gives the status.
  Status record(Request posted) noexcept {
    request = posted;
    in_library = posted.status == Status::ok;
    return posted.status;
  }

  // Ends one that the library does not have.
  void end_with(const Completion& result) noexcept {
    completion = result;
    standing = Standing::posted;
    finished = true;
  }

  // Destructors of the buffers may run any code, so they must find this let go already.
  void release() noexcept {
    if (!std::exchange(released, true)) held.reset();
  }

  Operation operation;
  Standing standing = Standing::posted;
  bool in_library = false;  // the library or the dispatcher knows its address
  bool released = false;
  bool overdue = false;  // a wait for it ended early; or, for a receive, a poll found it unfinished
  bool claimed = false;  // the application knows that it has ended
  bool told = false;     // the application knows how, or has cancelled it
  bool dropped = false;  // its Transfer has gone
  std::uint64_t order = 0;  // among its endpoint's jobs
  Request request;
  SharedPtr<Job> self;  // until it has ended and been reaped
  std::optional<Held> held{std::in_place};

  Filter filter;  // a flush or a notification has its peer here too

  // A write, flush or notification uses these two.
  std::uint64_t identity = 0;  // of its peer, which keeps it when it is removed and added again
  bool reports_write = false;  // its status is that of an earlier write

  // A read keeps its thread's count of waits that ended early, and that count when it was posted.
  const std::uint64_t* early_ends = nullptr;
  std::uint64_t early_ends_before = 0;

  // Only a receive uses the rest.
  Placement placement;
  std::uint64_t turn = 0;  // of its message, among those that receives have taken
  bool withdrawn = false;
  bool listed = false;
  bool cut_earlier = false;  // its message was truncated by a receive that was given up
  Job* earlier = nullptr;
  Job* later = nullptr;
};

SharedPtr<Job> make_job(Operation operation);

}  // namespace polyrail::python
