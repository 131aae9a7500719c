#include "memory/pin_set.h"

namespace polyrail::memory {

PinOutcome PinSet::pin(Pinner& pinner, const PinRequest& request,
                       const ExportDmabuf& export_dmabuf) {
  AnyPin& held = held_.emplace_back();
  if (request.allocation != nullptr) {
    held.gpu = pinner.gpu.acquire(request, export_dmabuf, held.error);
  } else {
    held.host = pinner.host.acquire(request.buffer, request.access, held.error, request.peer);
  }
  return {.key = held.key(), .error = held.error};
}

}  // namespace polyrail::memory
