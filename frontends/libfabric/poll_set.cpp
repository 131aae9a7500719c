#include "poll_set.h"

#include <algorithm>

namespace polyrail::fi {
namespace {

fi_ops_poll poll_set_calls{.size = sizeof(fi_ops_poll),
                           .poll = guarded_method<&PollSet::poll>,
                           .poll_add = guarded_method<&PollSet::add>,
                           .poll_del = guarded_method<&PollSet::remove>};

}  // namespace

PollSet::PollSet(Domain& owner, const fi_poll_attr* attributes, void* context)
    : Object(FI_CLASS_POLL, context), domain_(use(owner)) {
  require_known_flags(given(attributes).flags, 0);
  ops = &poll_set_calls;
}

int PollSet::add(fid_t member, std::uint64_t flags) {
  require_known_flags(flags, 0);
  const ControlGuard guard(domain_->lock);
  if (std::ranges::count(members_, member, &Member::handle) != 0) return 0;
  if (auto* const queue = member_of<CompletionQueue>(*domain_, member)) {
    members_.push_back({.handle = member, .queue = use(*queue)});
    return 0;
  }
  auto* const counter = member_of<Counter>(*domain_, member);
  require(counter != nullptr, FI_EINVAL, "a poll set takes completion queues and counters");
  members_.push_back({.handle = member, .counter = use(*counter)});
  return 0;
}

int PollSet::remove(fid_t member, std::uint64_t flags) {
  require_known_flags(flags, 0);
  const ControlGuard guard(domain_->lock);
  require(std::erase_if(members_, [&](const Member& one) { return one.handle == member; }) != 0,
          FI_EINVAL, "it is not in the poll set");
  return 0;
}

int PollSet::poll(void** contexts, int count) {
  require(contexts != nullptr || count <= 0, FI_EINVAL, "there is nowhere to put the contexts");
  const Guard guard(domain_->lock);
  int found = 0;
  for (Member& member : members_) {
    const Counter::Values now = member.counter ? member.counter->look() : Counter::Values{};
    const bool news = member.queue ? member.queue->has_news() : now != member.seen;
    if (!news || found >= count) continue;
    member.seen = now;
    contexts[found++] = member.handle->context;
  }
  return found;
}

}  // namespace polyrail::fi
