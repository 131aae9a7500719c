// One process's half of a run: an endpoint and its one peer. Every failure becomes an exception.
#pragma once

#include <polyrail/polyrail.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/immovable.h"
#include "perf/bootstrap.h"
#include "perf/buffers.h"
#include "perf/plan.h"

namespace polyrail::cli {

// Signals are messages that steer a run. They have no payload, so the rails' byte counts never
// include them.
enum class Signal : std::uint8_t {
  ready = 1,  // the server is set for a round or a burst, or is through with the last round
  confirm,    // the server has all of a stream; the data is its longest stall in nanoseconds
  finish,     // the client needs nothing more
  landed,     // the client's one-sided transfers so far have completed
};

class Side : Immovable {
 public:
  explicit Side(const Config& config);
  ~Side();

  // These set the side up, in this order. `bootstrap` must outlast every later call.
  void prepare(const Plan& plan);
  void meet(const Address& address, Bootstrap& bootstrap);
  // For one-sided tests, the server then exposes its buffers, and the client imports them.
  void expose();
  void import();

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  [[nodiscard]] const Buffers& buffers() const { return buffers_; }
  [[nodiscard]] Path path(const Round& round);
  [[nodiscard]] std::vector<Event> events() { return endpoint_.events(); }

  // Has `observer` called every few milliseconds in which nothing is delivered. It may be empty.
  void while_waiting(std::function<void()> observer);
  // A loop calls this when it gets completions, but not the one that it waits for.
  void note_waiting() const {
    if (observer_) observer_();
  }

  // These move payload. Each polls until the library takes the operation.

  void inject(ConstBytes buffer, const SendOptions& options) {
    while (!taken(endpoint_.inject(peer_, payload_tag, buffer, options))) {
    }
  }
  void send(ConstBytes buffer, const SendOptions& options) {
    while (!taken(endpoint_.send(peer_, payload_tag, buffer, options).status)) {
    }
  }
  Request receive(Bytes buffer, const ReceiveOptions& options) {
    while (true) {
      const Request request = endpoint_.receive(peer_, payload_tag, buffer, options);
      if (taken(request.status)) return request;
    }
  }
  // `post` makes one call on the endpoint, to the server's region.
  template <typename Post>
  void transfer(const Post& post) {
    while (!taken(post(endpoint_, remote_).status)) {
    }
  }
  // Ends a round with an empty message that takes the next payload receive. Only it has `data`.
  void send_end(std::uint64_t messages) { inject({}, {.data = messages, .has_data = true}); }
  // Takes back a receive that nothing will match.
  void withdraw(Request request);

  // Gives from one to `most` completions, valid until the next call. Pass each to check().
  Batch next(std::size_t most) {
    if (held_count_ == 0) [[likely]] {
      const Batch batch = endpoint_.wait({batch_.data(), most}, wait_slice_);
      if (!batch.empty()) [[likely]]
        return batch;
    }
    return next_slowly(most);
  }
  void check(const Completion& completion) {
    if (completion.status != Status::ok) [[unlikely]]
      throw_failure(completion.status);
  }

  void signal(Signal signal, std::uint64_t data = 0);
  // Waits for a signal, and gives its data. No payload operation may be pending.
  std::uint64_t await(Signal signal);
  // Waits for a signal while the client's transfers run. It polls without sleeping, unless the
  // target is to be idle.
  std::uint64_t await_as_target(Signal signal);
  // Orders our own use of the exposed buffers with that of the library's service thread.
  void order_memory() const;

  // Waits until the peer has all that we sent.
  void close();

 private:
  static constexpr Tag payload_tag{0};
  // How often a wait looks whether the other process has given up.
  static constexpr std::chrono::milliseconds watch_interval{100};
  // With an observer a wait looks this often, so its samples are late by up to this much.
  static constexpr std::chrono::milliseconds observed_interval{10};

  bool taken(Status status) {
    if (status == Status::ok) [[likely]]
      return true;
    relieve(status);
    return false;
  }
  void send_setup(ConstBytes message);
  ConstBytes receive_setup();
  void open_aside();
  Completion complete_aside(Request request);
  void relieve(Status status);
  void let_others_run();
  void expect(Signal signal);
  std::uint64_t data_of(const Completion& completion, Signal signal);
  Batch next_slowly(std::size_t most);
  [[noreturn]] void throw_failure(Status status);

  Context context_;
  Buffers buffers_;  // before the region and the endpoint, which may use them until destroyed
  Region region_;
  std::vector<std::byte> setup_;  // a key or an address, as a message
  Endpoint endpoint_;
  Peer peer_;
  Remote remote_;
  // An idle target takes no messages on `endpoint_`, so that run's signals have endpoints of their
  // own. The bootstrap would not do: it has no failover.
  std::optional<Endpoint> aside_;
  Peer peer_aside_;
  std::function<void()> observer_;
  std::chrono::milliseconds wait_slice_ = watch_interval;
  Bootstrap* bootstrap_ = nullptr;
  std::vector<Completion> batch_;
  // This keeps what relieve() polled for next(). It has room for every operation that can be
  // pending.
  std::vector<Completion> held_;
  std::size_t held_count_ = 0;
  std::uint32_t refusals_ = 0;
  bool idle_target_ = false;
  bool closed_ = false;
};

[[noreturn]] void throw_wrong_length(std::size_t bytes, std::size_t expected);

// Whether a receive got the end of the round, and not a message. Throws if it got neither.
inline bool is_end(const Completion& received, const Round& round) {
  if (received.has_data) return true;
  if (received.bytes != round.size) [[unlikely]]
    throw_wrong_length(received.bytes, round.size);
  return false;
}

// Throws unless the count in a round's end is the number of messages that came before it.
void check_count(std::uint64_t sent, std::uint64_t received);

}  // namespace polyrail::cli
