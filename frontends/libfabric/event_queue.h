// An event queue. With no connections to announce, it holds the ends of asynchronous insertions and
// registrations, and what the application writes.
#pragma once

#include <rdma/fi_eq.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "fabric.h"
#include "object.h"
#include "waitable.h"

namespace polyrail::fi {

class EventQueue final : public Object<EventQueue, fid_eq>, public Waitable {
 public:
  EventQueue(Fabric& owner, const fi_eq_attr* attributes, void* context);

  void control(int command, void* argument) const { control_waiting(command, argument); }

  void post(std::uint32_t kind, const fi_eq_entry& entry);
  void post_failure(const fi_eq_entry& entry, int error);

  ssize_t write(std::uint32_t kind, const void* bytes, std::size_t size, std::uint64_t flags);
  ssize_t read(std::uint32_t* kind, void* buffer, std::size_t size, std::uint64_t flags);
  ssize_t wait(std::uint32_t* kind, void* buffer, std::size_t size, int timeout,
               std::uint64_t flags);
  ssize_t read_failure(fi_eq_err_entry* entry, std::uint64_t flags);

 private:
  struct Event {
    std::uint32_t kind = 0;
    int error = 0;
    std::vector<std::byte> bytes;
  };

  bool has_news() noexcept override { return !events_.empty(); }
  void push(std::uint32_t kind, int error, const void* bytes, std::size_t size);
  ssize_t take(std::uint32_t* kind, void* buffer, std::size_t size, std::uint64_t flags) noexcept;

  Lock own_lock_{true};
  const Use<Fabric> fabric_;
  const std::size_t capacity_;
  std::deque<Event> events_;
};

// Does the bind() of an object that has one event queue at most.
void bind_event_queue(Use<EventQueue>& bound, fid_t queue);

}  // namespace polyrail::fi
