// A completion queue. Reading it polls its endpoints, and what they give usually goes straight into
// the caller's array; the queue itself holds only what is found on somebody else's behalf.
#pragma once

#include <rdma/fi_eq.h>

#include <cstddef>
#include <cstdint>
#include <deque>

#include "object.h"
#include "reporter.h"

namespace polyrail::fi {

struct Entry {
  fi_cq_tagged_entry fields{};
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  std::size_t overflow = 0;  // of a truncated message
  Status status = Status::ok;
};

class CompletionQueue final : public Object<CompletionQueue, fid_cq>, public Reporter {
 public:
  CompletionQueue(Domain& owner, fi_cq_attr* attributes, void* context);

  void control(int command, void* argument) const { control_waiting(command, argument); }

  // These need the domain's lock.
  void push(const Entry& entry) noexcept;
  // While the queue is full, its endpoints keep their completions, and in the end refuse new work.
  [[nodiscard]] bool is_full() const noexcept { return waiting_ >= capacity_; }
  bool has_news() noexcept override;

  // `sources` may be null.
  template <typename Format>
  ssize_t read(Format* out, std::size_t count, fi_addr_t* sources) noexcept;
  template <typename Format>
  ssize_t wait(Format* out, std::size_t count, fi_addr_t* sources, int timeout);
  ssize_t read_failure(fi_cq_err_entry* out, std::uint64_t flags) noexcept;

 private:
  template <typename Format>
  ssize_t take(Format* out, std::size_t count, fi_addr_t* sources) noexcept;
  template <typename Format>
  ssize_t take_locked(Format* out, std::size_t count, fi_addr_t* sources) noexcept;
  template <typename Format>
  ssize_t take_waiting(Format* out, std::size_t count, fi_addr_t* sources) noexcept;

  const std::size_t capacity_;
  // This is the size of `entries_`, and one more once an entry is lost for lack of memory.
  std::size_t waiting_ = 0;
  std::deque<Entry> entries_;
};

}  // namespace polyrail::fi
