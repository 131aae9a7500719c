// A poll set: drives several completion queues and counters, and tells which have news.
#pragma once

#include <rdma/fi_eq.h>

#include <vector>

#include "completion_queue.h"
#include "counter.h"
#include "domain.h"
#include "object.h"

namespace polyrail::fi {

class PollSet : public Object<PollSet, fid_poll> {
 public:
  PollSet(Domain& owner, const fi_poll_attr* attributes, void* context);

  int add(fid_t member, std::uint64_t flags);
  int remove(fid_t member, std::uint64_t flags);
  int poll(void** contexts, int count);
  void close() const { require(members_.empty(), FI_EBUSY, "take its members out first"); }

 private:
  // A member is a queue or a counter.
  struct Member {
    fid_t handle = nullptr;
    Use<CompletionQueue> queue{};
    Use<Counter> counter{};
    Counter::Values seen{};
  };

  const Use<Domain> domain_;
  std::vector<Member> members_;
};

}  // namespace polyrail::fi
