#include "counter.h"

#include <algorithm>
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
               int timeout) { return Counter::of(counter).wait(threshold, timeout); },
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
std::uint64_t Counter::Followed::count(const RegionCounts& counts) const noexcept {
  const std::uint64_t any = accesses[to_region] | accesses[to_endpoint];
  return ((any & FI_REMOTE_WRITE) != 0 ? counts.writes + counts.atomics : 0) +
         ((any & FI_REMOTE_READ) != 0 ? counts.reads : 0);
}

// The counter's value stays as it is.
void Counter::set_accesses(Followed& followed, Binding binding, std::uint64_t accesses) noexcept {
  const RegionCounts counts = followed.region->counts();
  own_.succeeded += followed.count(counts);
  followed.accesses[binding] = accesses;
  own_.succeeded -= followed.count(counts);
}

void Counter::follow(const Region& region, Binding binding, std::uint64_t accesses) {
  expect_silent_sources();
  const auto known = std::ranges::find(followed_, &region, &Followed::region);
  Followed& followed =
      known != followed_.end() ? *known : followed_.emplace_back(Followed{.region = &region});
  set_accesses(followed, binding, followed.accesses[binding] | accesses);
}

void Counter::stop_following(const Region& region, Binding binding) noexcept {
  const auto followed = std::ranges::find(followed_, &region, &Followed::region);
  if (followed == followed_.end()) return;
  set_accesses(*followed, binding, 0);
  if (followed->accesses == Followed{}.accesses) followed_.erase(followed);
}

Counter::Values Counter::values() const noexcept {
  Values all = own_;
  for (const Followed& followed : followed_)
    all.succeeded += followed.count(followed.region->counts());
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

int Counter::wait(std::uint64_t threshold, int timeout) {
  const Guard guard(lock_);
  const std::uint64_t failed = own_.failed;
  const auto attempt = [&] {
    seen_ = look();
    if (seen_.succeeded >= threshold) return 0;
    return seen_.failed != failed ? -FI_EAVAIL : -FI_EAGAIN;
  };
  const int result = wait_for(timeout, attempt);
  return result == -FI_EAGAIN ? -FI_ETIMEDOUT : result;
}

}  // namespace polyrail::fi
