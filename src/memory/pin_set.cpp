#include "memory/pin_set.h"

namespace polyrail::memory {

int PinSet::pin(Pinner& pinner, ConstBytes buffer, const device::Allocation* allocation,
                Access access, const ExportDmabuf& export_dmabuf, std::uint64_t& key) {
  const std::lock_guard lock(mutex_);
  Held& held = held_[{&pinner.host.registrar(), buffer.data(), buffer.size(), access}];
  int error = 0;
  if (allocation != nullptr) {
    if (!held.gpu) held.gpu = pinner.gpu.acquire(*allocation, access, export_dmabuf, error);
    key = held.gpu ? held.gpu->key : 0;
  } else {
    if (!held.host) held.host = pinner.host.acquire(buffer, access, error);
    key = held.host.key();
  }
  return error;
}

}  // namespace polyrail::memory
