#include "reporter.h"

#include <algorithm>

#include "any_endpoint.h"

namespace polyrail::fi {

void Reporter::add_source(AnyEndpoint& endpoint) {
  if (std::ranges::count(sources_, &endpoint) != 0) return;
  sources_.reserve(sources_.size() + 1);
  if (sleeps()) watch(endpoint.wait_descriptor());
  sources_.push_back(&endpoint);
  find_sole_source();
}

void Reporter::remove_source(AnyEndpoint& endpoint) noexcept {
  if (std::erase(sources_, &endpoint) == 0) return;
  if (sleeps()) forget(endpoint.wait_descriptor());
  find_sole_source();
}

void Reporter::find_sole_source() noexcept {
  sole_source_ = sources_.size() == 1 ? sources_.front()->as_sole_source() : nullptr;
}

void Reporter::progress() noexcept {
  for (AnyEndpoint* const endpoint : sources_) endpoint->progress();
}

bool Reporter::arm_sources() noexcept { return std::ranges::all_of(sources_, &AnyEndpoint::arm); }

}  // namespace polyrail::fi
