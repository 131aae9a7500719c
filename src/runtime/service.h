// Each context has one service thread. It visits each endpoint when that endpoint asks, and sleeps
// in between. It blocks all signals and runs no code of the application's.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "base/immovable.h"
#include "base/time.h"
#include "os/poller.h"

namespace polyrail::runtime {

// A client wants its next visit at a time, or once a descriptor is readable.
struct Appointment {
  Time at = never;
  int descriptor = -1;
};

class Client : Immovable {
 public:
  virtual ~Client() = default;

  // Runs on the service thread. A visit may come earlier than was asked.
  virtual Appointment visit() noexcept = 0;

 private:
  friend class Service;
  std::atomic<bool> summoned_{false};
};

class Service : Immovable {
 public:
  // `resident` outlives the service, and is visited like any client once another has started the
  // thread.
  explicit Service(Client& resident)
      : entries_{{.client = &resident, .appointment = {}, .ready = true}} {}
  ~Service();

  // Starts the thread if need be. Throws Error.
  void add(Client& client);
  // No visit is running when this returns, and none follows.
  void remove(Client& client) noexcept;
  // Asks for a visit now. Any thread may call it, under any lock.
  void summon(Client& client) const noexcept {
    // The release lets the visit see whatever the caller has changed before.
    client.summoned_.store(true, std::memory_order_release);
    bell_.ring();
  }

 private:
  struct Entry {
    Client* client = nullptr;
    Appointment appointment;
    bool ready = false;
  };

  std::unique_lock<std::mutex> knock() noexcept;
  void run() noexcept;
  Time visit_clients() noexcept;

  os::Bell bell_;
  std::atomic<int> knocking_{0};  // relaxed: it only steers who takes the mutex
  std::mutex mutex_;              // guards what follows, and is held during visits
  std::vector<Entry> entries_;
  std::vector<pollfd> spare_fds_;  // room made by add(), since the thread must not fail to grow
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace polyrail::runtime
