// What libfabric finds when it loads us.
#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

#include "errors.h"
#include "fabric.h"
#include "offer.h"

namespace polyrail::fi {

fi_provider provider{.version = FI_VERSION(POLYRAIL_MAJOR, POLYRAIL_MINOR),
                     .fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
                     .context = {},
                     .name = our_name,
                     .getinfo = get_info,
                     .fabric = Fabric::open,
                     .cleanup = [] {}};

}  // namespace polyrail::fi

// libfabric passes over a provider that is older than the version asked for. Its tables carry their
// sizes and hints that we do not know are refused, so we serve whichever version has loaded us.
extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  polyrail::fi::provider.fi_version = fi_version();
  return &polyrail::fi::provider;
}
