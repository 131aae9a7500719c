// On Open MPI's TCP, a send of up to 64 KiB ends before its receive, and programs rely on that. Its
// libfabric component has 4 KiB compiled in, and overwrites the setting. So we enlarge its
// fragments, the receives that it posts on them, and then its limit.
#include <sys/types.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <utility>

#include "open_mpi.h"

namespace polyrail::ucp::eager {

#pragma GCC visibility push(default)
extern "C" {
int opal_free_list_init(void* list, std::size_t size, std::size_t alignment, const void* type,
                        std::size_t payload, std::size_t payload_alignment, int first, int most,
                        int step, void* pool, int flags, void* cache, void* construct,
                        void* context) noexcept;
int mca_btl_ofi_post_recvs(void* module, void* context, int count) noexcept;
}
#pragma GCC visibility pop

namespace {

constexpr std::size_t their_limit = 4096;
constexpr std::size_t growth = 65536 - their_limit;
constexpr int our_step = 64;

using Receive = ssize_t(void*, void*, std::size_t, void*, std::uint64_t, void*);

struct MessageCalls {  // fi_ops_msg
  std::size_t size;
  Receive* receive;
  std::array<void*, 8> other;
};

struct FabricEndpoint {  // fid_ep
  std::array<void*, 5> other;
  const MessageCalls* messages;
};

struct FabricContext {  // mca_btl_ofi_context_t
  std::array<void*, 2> other;
  FabricEndpoint* receiver;
};

struct Module {  // mca_btl_base_module_t
  void* component;
  std::size_t eager_limit;
};

// These are written only while the component starts, before any other thread uses it.
bool has_long_fragments = false;
decltype(&mca_btl_ofi_post_recvs) their_post = nullptr;
Receive* their_receive = nullptr;
MessageCalls our_calls{};

ssize_t receive_more(void* endpoint, void* buffer, std::size_t size, void* descriptor,
                     std::uint64_t source, void* context) {
  return their_receive(endpoint, buffer, size + growth, descriptor, source, context);
}

}  // namespace

int opal_free_list_init(void* list, std::size_t size, std::size_t alignment, const void* type,
                        std::size_t payload, std::size_t payload_alignment, int first, int most,
                        int step, void* pool, int flags, void* cache, void* construct,
                        void* context) noexcept try {
  if (size > their_limit && type == mpi_symbol<char>("mca_btl_ofi_base_frag_t_class")) {
    their_post = mpi_symbol("mca_btl_ofi_post_recvs", mca_btl_ofi_post_recvs);
    // Every rank of a job must come to the same answer.
    has_long_fragments = has_known_ofi() && is_offered_polyrail();
    if (has_long_fragments) {
      size += growth;
      step = our_step;
      first = std::min(first, our_step);
    }
  }
  return mpi_symbol("opal_free_list_init", opal_free_list_init)(
      list, size, alignment, type, payload, payload_alignment, first, most, step, pool, flags,
      cache, construct, context);
} catch (const std::exception&) {
  return out_of_resource;
}

// The component calls this for each context as it starts, and then after each message.
int mca_btl_ofi_post_recvs(void* module, void* context, int count) noexcept try {
  if (their_post == nullptr)
    their_post = mpi_symbol("mca_btl_ofi_post_recvs", mca_btl_ofi_post_recvs);
  if (!has_long_fragments) return their_post(module, context, count);
  FabricEndpoint& endpoint = *static_cast<FabricContext*>(context)->receiver;
  if (endpoint.messages != &our_calls) {
    our_calls = *endpoint.messages;
    their_receive = std::exchange(our_calls.receive, receive_more);
    endpoint.messages = &our_calls;
    static_cast<Module*>(module)->eager_limit = their_limit + growth;
  }
  return their_post(module, context, count);
} catch (const std::exception&) {
  return out_of_resource;
}

}  // namespace polyrail::ucp::eager
