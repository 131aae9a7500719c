// Lets the application give up on a receive without losing the message that it may have matched.
//
// The library cannot undo a match. So such a receive is *recalled*: it runs to its end, and its
// message is copied aside for the next receive that wants it. To keep the messages in order, later
// receives that could have taken that one are recalled too, unless the application has claimed
// them, and are then *parked* until the copies can be dealt out afresh.
//
// A receive that has finished *gives its message back* at once, and the later ones are recalled
// only when the application next looks at one. So giving up many in a row deals the copies out only
// once.
//
// All of it needs the interpreter's lock, and none of it runs Python code.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "job.h"

namespace polyrail::python {

class Receives {
 public:
  Receives(const Context& context, Endpoint& endpoint) : context_(context), endpoint_(endpoint) {}

  // Unless it gives ok, nothing was posted. The job may be parked, so call settle() afterwards.
  Status post(Job& job);
  // From now on, posting another receive to this one's buffer withdraws this one.
  void note_overdue(Job& job);
  // Has the receive end as cancelled, and its message go to another. Call settle() afterwards.
  void withdraw(Job& job);
  // Ends it as cancelled, if it has finished with a message that can be passed on. Else gives
  // false.
  bool give_back(Job& job);
  // While this holds, a receive that seems to have ended may be due an earlier message.
  [[nodiscard]] bool owes_recall() const noexcept { return owed_.has_value(); }
  // Call settle() afterwards.
  void recall_owed();
  // Stops tracking a receive, whose message is now the application's for good.
  void forget(Job& job) noexcept;
  // Drops the messages from a peer, or from any_peer, and gives their number.
  std::size_t discard_messages(Peer from) noexcept;

  [[nodiscard]] bool is_settled() const noexcept { return unsettled_.empty(); }
  // Gives the jobs that this has ended.
  std::vector<Job*> settle();

 private:
  struct Copy {
    Completion completion;
    std::vector<std::byte> bytes;
  };
  struct Stretch {
    const std::byte* end;
    Job* job;
  };
  // The receives from this order on that could take one of these messages.
  struct Recall {
    std::uint64_t order;
    Filter filter;
  };

  void list(Job& job) noexcept;
  void withdraw_overlapping(const Job& job);
  void recall(Recall which);
  void unsettle(Job& job, Job::Standing standing);
  Status post_to_library(Job& job);
  Status copy_aside(Job& job);
  bool take_back(Job& job);
  bool deal(Job& job);
  void end(Job& job, const Completion& completion) noexcept;

  const Context& context_;
  Endpoint& endpoint_;
  Job* last_ = nullptr;  // of those that may yet be recalled, in the order posted
  std::map<std::uint64_t, Job*> unsettled_;  // by order
  std::optional<Recall> owed_;
  std::uint64_t turns_ = 0;
  std::map<std::uint64_t, Copy> copies_;         // by turn
  std::map<const std::byte*, Stretch> overdue_;  // by the start of each buffer
};

[[nodiscard]] inline bool has_message(const Completion& completion) noexcept {
  return completion.status == Status::ok || completion.status == Status::truncated;
}

}  // namespace polyrail::python
