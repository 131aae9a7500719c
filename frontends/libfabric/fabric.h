// The fabric: there is one, and it only opens domains and event queues.
#pragma once

#include <rdma/fabric.h>

#include "object.h"

namespace polyrail::fi {

class Fabric : public Object<Fabric, fid_fabric> {
 public:
  static int open(fi_fabric_attr* attributes, fid_fabric** result, void* context) noexcept;

  Fabric(const fi_fabric_attr* attributes, void* context);
};

}  // namespace polyrail::fi
