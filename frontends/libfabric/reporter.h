// What completion queues and counters share: endpoints that report to them, and that they drive.
#pragma once

#include <vector>

#include "domain.h"
#include "waitable.h"

namespace polyrail::fi {

class AnyEndpoint;
class Endpoint;

class Reporter : public Waitable {
 public:
  // These need the domain's lock. Doing either twice does no harm.
  void add_source(AnyEndpoint& endpoint);
  void remove_source(AnyEndpoint& endpoint) noexcept;

  const Use<Domain> domain;

 protected:
  Reporter(Domain& owner, fi_wait_obj kind) : Waitable(owner.lock, kind), domain(use(owner)) {}

  void progress() noexcept;

  std::vector<AnyEndpoint*> sources_;
  // This is the only source, if that is reliable and has no other completion queue than this.
  Endpoint* sole_source_ = nullptr;

 private:
  bool arm_sources() noexcept override;
  void find_sole_source() noexcept;
};

}  // namespace polyrail::fi
