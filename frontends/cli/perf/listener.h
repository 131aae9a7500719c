// Finds the one real client among whatever connects to --listen.
#pragma once

#include <polyrail/address.h>

#include <string>
#include <string_view>

#include "descriptor.h"
#include "perf/bootstrap.h"
#include "perf/plan.h"

namespace polyrail::cli {

struct RunRequest {
  Plan plan;
  Address address;

  [[nodiscard]] std::string encode() const;
  // Throws unless the plan is within bounds and the address is whole.
  static RunRequest decode(std::string_view text);
};

struct Client {
  Bootstrap bootstrap;
  RunRequest request;
};

// Waits for a valid request. Silent connections delay nobody, and bad ones are dropped.
Client await_client(const Descriptor& listening);

}  // namespace polyrail::cli
