// What the Python objects hold. All of it needs the interpreter's lock, destructors too.
#pragma once

#include <polyrail/polyrail.h>

#include <memory>
#include <string>
#include <unordered_map>

#include "base/immovable.h"
#include "buffers.h"
#include "dispatcher.h"
#include "failures.h"
#include "interpreter.h"
#include "job.h"
#include "receives.h"

namespace polyrail::python {

// Gives the context that an argument names, where None stands for the default.
nb::object context_or_default(nb::handle context);

// Frees the buffers of dropped regions and endpoints, which a stopped peer could still write to.
void free_quiet_buffers();
void free_quiet_endpoints();

struct RegionObject {
  RegionObject() = default;
  ~RegionObject() { let_go(); }
  RegionObject(RegionObject&&) = default;
  RegionObject& operator=(RegionObject&&) = delete;

  // Revokes it. Its buffers are kept elsewhere if it does not fall quiet soon.
  void let_go();

  nb::object context;
  std::shared_ptr<const Buffers> buffers;  // null once it is revoked and quiet
  Region region;
  std::size_t bytes = 0;
};

struct PeerObject {
  Peer peer;
  std::uint64_t endpoint = 0;

  friend bool operator==(const PeerObject&, const PeerObject&) = default;
};

// An endpoint. It closes when the last of its Python objects has gone, or at exit.
class Session : public Counted, Immovable {
 public:
  // How long a close waits for transfers after Ctrl-C.
  static constexpr Duration short_patience = std::chrono::seconds(1);

  explicit Session(nb::object context);
  ~Session();

  static void close_all(bool interrupted);

  [[nodiscard]] bool inherited() const noexcept { return birth_.inherited(); }
  [[nodiscard]] bool belongs_to(nb::handle context) const noexcept {
    return context.is(context_object_);
  }
  [[nodiscard]] const Context& context() const noexcept { return context_; }
  // These two throw in a forked child.
  [[nodiscard]] Dispatcher& dispatcher() const {
    birth_.require_own();
    return *dispatcher_;
  }
  [[nodiscard]] Endpoint& endpoint() const { return dispatcher().endpoint; }

  [[nodiscard]] PeerObject wrap(Peer peer) const noexcept { return {peer, identity_}; }
  // Throws for a peer of another endpoint.
  [[nodiscard]] Peer unwrap(const PeerObject& peer) const;

  // The application is learning of this status. If that is how the peer has failed, messages may
  // pass the gap from now on, and this gives the cause in words.
  std::string tell_of_peer(Peer peer, Status status) noexcept;
  // Gives a number that stays the peer's when it is removed and added again. The caller is about to
  // post to the peer, so this may throw the peer's failure, as posting would.
  std::uint64_t identify(Peer peer);

  void remove_peer(Peer peer);
  CloseReport close(Duration timeout);

  // The rest is in jobs.cpp.

  // `post` gets the endpoint and the operation's context, and must run no Python code.
  template <typename Post>
  void start(const SharedPtr<Job>& job, Post post) {
    start_with(job,
               [&] { return job->record(post(endpoint(), static_cast<Outcome*>(job.get()))); });
  }
  void start_receive(const SharedPtr<Job>& job);
  void start_notification(const SharedPtr<Job>& job, std::uint64_t value);

  // Makes progress, and lets go of the buffers of finished operations.
  void poll();
  // Whether the job's completion can be shown. This makes no progress.
  bool has_ended(Job& job);
  // Whether only a stopped peer keeps the job from ending.
  [[nodiscard]] bool is_unfenced(const Job& job) const noexcept;
  // Both waits give false if the time ran out.
  bool wait(Dispatcher::Subject subject, Duration timeout);
  bool wait_for(Job& job, Duration timeout);

  // Notes that this thread's wait for a transfer has timed out, or was interrupted or cancelled.
  static void note_early_end() noexcept;
  // The application learns that the job has not ended; that it has; and how it has.
  void note_overdue(Job& job);
  void claim(Job& job) noexcept;
  void tell(Job& job) noexcept;

  // Gives false if it is too late.
  bool cancel(Job& job, bool force);
  // Cancels it if that can be done, and passes a message that has not been claimed on.
  void give_up(Job& job);
  // Gives the job up, and waits briefly until its buffer is quiet.
  void abandon(Job& job) noexcept;
  // Notes that the job's Transfer has gone.
  void drop(Job& job) noexcept;

 private:
  template <typename Attempt>
  void start_with(const SharedPtr<Job>& job, Attempt attempt) {
    tidy_before_posting(job->held->buffers.size());
    job->order = ++jobs_;
    Status status = attempt();
    if (status == Status::busy) {
      poll();
      status = attempt();
    }
    check(status);
    job->self = job;
    if (job->operation == Operation::write) ++unreaped_writes_;
    if (job->operation == Operation::read) note_read(*job);
  }
  static void note_read(Job& job) noexcept;
  void tidy_before_posting(std::size_t bytes);
  void reap() noexcept;
  void collect() noexcept;
  void retire(Job& job) noexcept;

  void discard_messages(Peer from) noexcept;
  void drain(Duration timeout);
  CloseReport conclude();

  nb::object context_object_;
  const Context& context_;
  std::unique_ptr<Dispatcher> dispatcher_;
  Receives receives_;
  Failures failures_;
  std::unordered_map<std::uint32_t, std::pair<Peer, std::uint64_t>> identities_;  // by index
  Birth birth_;
  std::uint64_t identity_;
  std::uint64_t jobs_ = 0;
  std::size_t unpolled_ = 0;
  std::size_t unreaped_writes_ = 0;
  Outcome* retired_ = nullptr;  // a list, through `next`, of jobs whose buffers are to be let go
  bool interrupted_ = false;    // while it was closing
  bool concluded_ = false;
};

struct EndpointObject {
  SharedPtr<Session> session;
};

struct RemoteObject {
  RemoteObject(SharedPtr<Session> its_session, Peer its_owner, Remote imported)
      : session(std::move(its_session)), owner(its_owner), remote(imported) {}
  ~RemoteObject() { close(); }
  RemoteObject(RemoteObject&&) = default;
  RemoteObject& operator=(RemoteObject&&) = delete;

  void close() noexcept {
    if (session && !session->inherited() && std::exchange(open, false)) {
      session->endpoint().release(remote);
    }
  }
  // Throws if it is closed, or another endpoint's.
  [[nodiscard]] Remote on(const Session& user) const;

  SharedPtr<Session> session;
  Peer owner;
  Remote remote;
  bool open = true;
};

struct TransferObject {
  TransferObject(SharedPtr<Session> its_session, SharedPtr<Job> its_job)
      : session(std::move(its_session)), job(std::move(its_job)) {}
  ~TransferObject() {
    if (job) session->drop(*job);
  }
  TransferObject(TransferObject&&) = default;
  TransferObject& operator=(TransferObject&&) = delete;

  SharedPtr<Session> session;
  SharedPtr<Job> job;
};

}  // namespace polyrail::python
