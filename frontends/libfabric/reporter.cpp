#include "reporter.h"

#include <algorithm>

#include "endpoint.h"

namespace polyrail::fi {

void Reporter::add_source(Endpoint& endpoint) {
  if (std::ranges::count(sources_, &endpoint) != 0) return;
  sources_.reserve(sources_.size() + 1);
  if (sleeps()) watch(endpoint.wait_descriptor());
  sources_.push_back(&endpoint);
  find_sole_source();
}

void Reporter::remove_source(Endpoint& endpoint) noexcept {
  if (std::erase(sources_, &endpoint) == 0) return;
  if (sleeps()) forget(endpoint.wait_descriptor());
  find_sole_source();
}

void Reporter::find_sole_source() noexcept {
  const bool sole = sources_.size() == 1 && sources_.front()->has_one_queue();
  sole_source_ = sole ? sources_.front() : nullptr;
}

void Reporter::progress() noexcept {
  for (Endpoint* const endpoint : sources_) endpoint->progress();
}

bool Reporter::arm_sources() noexcept { return std::ranges::all_of(sources_, &Endpoint::arm); }

}  // namespace polyrail::fi
