#include "counter.h"

#include <utility>

namespace polyrail::fi {
namespace {

template <std::uint64_t Counter::Values::* Which, bool Add>
int change_counter(fid_cntr* counter, std::uint64_t value) noexcept {
  return Counter::of(counter).change(Which, value, Add);
}

fi_ops_cntr counter_calls{
    .size = sizeof(fi_ops_cntr),
    .read = [](fid_cntr* counter) noexcept { return Counter::of(counter).read().succeeded; },
    .readerr = [](fid_cntr* counter) noexcept { return Counter::of(counter).read().failed; },
    .add = change_counter<&Counter::Values::succeeded, true>,
    .set = change_counter<&Counter::Values::succeeded, false>,
    .wait = [](fid_cntr* counter, std::uint64_t threshold,
               int timeout) noexcept { return Counter::of(counter).wait(threshold, timeout); },
    .adderr = change_counter<&Counter::Values::failed, true>,
    .seterr = change_counter<&Counter::Values::failed, false>};

}  // namespace

Counter::Counter(Domain& owner, const fi_cntr_attr* attributes, void* context)
    : Object(FI_CLASS_CNTR, context), Reporter(owner, given(attributes).wait_obj) {
  require_known_flags(attributes->flags, 0);
  require(attributes->events == FI_CNTR_EVENTS_COMP, FI_ENOSYS, "only completions are counted");
  ops = &counter_calls;
}

// A region does not tell atomics that fetch from those that do not, so all count as writes.
std::uint64_t Counter::Followed::count() const noexcept {
  const RegionCounts counts = region->counts();
  return ((accesses & FI_REMOTE_WRITE) != 0 ? counts.writes + counts.atomics : 0) +
         ((accesses & FI_REMOTE_READ) != 0 ? counts.reads : 0);
}

void Counter::follow(const Region& region, std::uint64_t accesses) {
  for (const Followed& followed : followed_) {
    if (followed.region == &region) accesses &= ~followed.accesses;
  }
  expect_silent_sources();
  followed_.push_back({.region = &region, .accesses = accesses});
  own_.succeeded -= followed_.back().count();
}

void Counter::stop_following(const Region& region) noexcept {
  std::erase_if(followed_, [&](const Followed& followed) {
    if (followed.region == &region) own_.succeeded += followed.count();
    return followed.region == &region;
  });
}

Counter::Values Counter::values() const noexcept {
  Values all = own_;
  for (const Followed& followed : followed_) all.succeeded += followed.count();
  return all;
}

Counter::Values Counter::look() noexcept {
  progress();
  return values();
}

bool Counter::has_news() noexcept {
  const Values now = look();
  return std::exchange(seen_, now) != now;
}

Counter::Values Counter::read() noexcept {
  const Guard guard(lock_);
  return seen_ = look();
}

int Counter::change(std::uint64_t Values::* which, std::uint64_t value, bool add) noexcept {
  const Guard guard(lock_);
  own_.*which += add ? value : value - values().*which;
  announce();
  return 0;
}

int Counter::wait(std::uint64_t threshold, int timeout) noexcept {
  const Guard guard(lock_);
  const std::uint64_t failed = own_.failed;
  const int result = wait_for(timeout, [&] {
    seen_ = look();
    if (seen_.succeeded >= threshold) return 0;
    return seen_.failed != failed ? -FI_EAVAIL : -FI_EAGAIN;
  });
  return result == -FI_EAGAIN ? -FI_ETIMEDOUT : result;
}

}  // namespace polyrail::fi
