// What the Python objects hold. All of it needs the interpreter's lock, destructors too.
#pragma once

#include <polyrail/polyrail.h>

#include <memory>
#include <optional>

#include "buffers.h"
#include "dispatcher.h"
#include "interpreter.h"

namespace polyrail::python {

// The context that an argument names: None stands for the default.
nb::object context_or_default(nb::handle context);

struct RegionObject {
  RegionObject() = default;
  ~RegionObject();
  RegionObject(RegionObject&&) = default;
  RegionObject& operator=(RegionObject&&) = delete;

  nb::object context;
  std::shared_ptr<const Buffers> buffers;  // null once it is revoked and quiet
  Region region;
  std::size_t bytes = 0;
};

// An operation, and what must outlast it.
struct Job : Outcome {
  struct Held {
    Buffers buffers;
    std::shared_ptr<const Buffers> exposed;
    nb::object region;
  };

  // Destructors of the buffers may run any code, so they must find this let go already.
  void release() noexcept {
    if (!std::exchange(released, true)) held.reset();
  }

  Request request;
  std::shared_ptr<Job> self;  // while the library or the dispatcher knows its address
  std::optional<Held> held = std::make_optional<Held>();
  bool released = false;
};

struct PeerObject {
  Peer peer;
  std::uint64_t endpoint = 0;

  friend bool operator==(const PeerObject&, const PeerObject&) = default;
};

// An endpoint. It closes when the last of its Python objects has gone, or at exit.
class Session : public std::enable_shared_from_this<Session> {
 public:
  // How long a close that nobody asked for waits for transfers.
  static constexpr Duration short_patience = std::chrono::seconds(1);

  explicit Session(nb::object context);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  static void close_all();

  [[nodiscard]] bool inherited() const noexcept { return birth_.inherited(); }
  [[nodiscard]] nb::handle context() const noexcept { return context_; }
  // Both throw in a forked child.
  [[nodiscard]] Dispatcher& dispatcher() const {
    birth_.require_own();
    return *dispatcher_;
  }
  [[nodiscard]] Endpoint& endpoint() const { return dispatcher().endpoint; }

  [[nodiscard]] PeerObject wrap(Peer peer) const noexcept { return {peer, identity_}; }
  // Throws for a peer of another endpoint.
  [[nodiscard]] Peer unwrap(const PeerObject& peer) const;

  // Makes progress, and lets go of the buffers of finished operations.
  void poll();
  void reap() noexcept;
  // The same now and then, for a program that only posts.
  void tidy_before_posting(std::size_t bytes);
  // Gives false if the time ran out.
  bool wait(Dispatcher::Subject subject, Duration timeout);
  CloseReport close(Duration timeout);

 private:
  void close_unasked();
  CloseReport conclude(const CloseReport& report);

  nb::object context_;
  std::unique_ptr<Dispatcher> dispatcher_;
  Birth birth_;
  std::uint64_t identity_;
  std::size_t unpolled_ = 0;
  bool concluded_ = false;
};

struct EndpointObject {
  std::shared_ptr<Session> session;
};

struct RemoteObject {
  RemoteObject(std::shared_ptr<Session> its_session, Peer its_owner, Remote imported)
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

  std::shared_ptr<Session> session;
  Peer owner;
  Remote remote;
  bool open = true;
};

struct TransferObject {
  std::shared_ptr<Session> session;
  std::shared_ptr<Job> job;
};

}  // namespace polyrail::python
