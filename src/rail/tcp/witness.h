// Tells an endpoint that is stopped from another program that has its port. Both accept a
// connection and answer nothing, so only their kernels can show the difference.
//
// An endpoint's listener ignores packets with few hops left, as RFC 5082 has routers do. So a
// witness dials twice: with too few hops, and then as usual. At an endpoint, only the second
// connection opens. Wherever the network hides the difference, the far end counts as no endpoint.
#pragma once

#include "rail/tcp/sockets.h"

namespace polyrail::rail::tcp {

class Witness {
 public:
  // `link` is a dialled socket that has opened.
  [[nodiscard]] bool sees_endpoint(int link);

 private:
  os::Fd short_lived_;
  os::Fd ordinary_;
  bool started_ = false;
  bool ordinary_opened_ = false;
};

}  // namespace polyrail::rail::tcp
