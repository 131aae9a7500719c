// What posting any kind of operation needs of its endpoint.
#include "buffers.h"
#include "cuda/ordering.h"
#include "endpoint.h"

namespace polyrail::fi {

// An application that wants no completions need not poll, so its operations are taken back here.
int Endpoint::prepare(const Route& route) noexcept {
  if (!route.open) return refuse_route();
  progress();
  return guarded([&] {
    if (!operations.has_spare()) operations.grow();
  });
}

int Endpoint::refuse_post(Status status) noexcept {
  if (status == Status::unknown_peer) return refuse(FI_EINVAL, "no such address was inserted");
  // Progress lets an application that only tries again get somewhere.
  if (status == Status::busy) progress();
  return refuse(status);
}

void Endpoint::require_host_memory(ConstBytes buffer) const {
  if (memory == MemoryKind::host || buffer.empty()) return;
  require(domain->context.memory_kind(buffer) == MemoryKind::host, FI_EOPNOTSUPP,
          "FI_INJECT, injected writes and atomics take host memory only");
  cuda::await_copies_if_managed(buffer.data());
}

Bytes Endpoint::keep_copy(Pending& operation, std::span<const iovec> parts) const {
  std::vector<std::byte>& copy = operation.need_scratch().bytes;
  copy.clear();
  for (const iovec& part : parts) {
    require(part.iov_len <= max_inject_bytes - copy.size(), FI_EMSGSIZE,
            "FI_INJECT takes inject_size bytes at most");
    require(part.iov_base != nullptr || part.iov_len == 0, FI_EINVAL, "a buffer is null");
    const Bytes bytes = bytes_of(part);
    require_host_memory(bytes);
    copy.insert(copy.end(), bytes.begin(), bytes.end());
  }
  return copy;
}

}  // namespace polyrail::fi
