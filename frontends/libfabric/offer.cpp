#include "offer.h"

#include <polyrail/context.h>
#include <polyrail/datagram.h>
#include <polyrail/transfer.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#include "domain.h"
#include "errors.h"
#include "hints.h"
#include "name.h"

namespace polyrail::fi {
namespace {

constexpr std::uint64_t any_tag_format = 0xaaaaaaaaaaaaaaaa;

// This flag is private to libfabric. With it, ofi_rxm and ofi_rxd look for a provider to sit on. If
// we answered, Open MPI would take that stack instead of us.
constexpr std::uint64_t for_layering = std::uint64_t{1} << 59U;

// With no hints the offer lists everything, since MPICH sends that list back as its hints.
std::uint64_t capabilities_for(std::uint64_t wanted) {
  if (wanted == 0) return has_cuda_driver() ? all_capabilities : all_capabilities & ~FI_HMEM;
  if ((wanted & interfaces) == 0) wanted |= interfaces;
  wanted = with_implied(wanted) | domain_capabilities;
  return (wanted & FI_MSG) != 0 && (wanted & FI_RECV) != 0 ? wanted | FI_MULTI_RECV : wanted;
}

// We need no mode, but keys that are random and addresses that are virtual cost nothing either, and
// memory that stays allocated can stay pinned.
int memory_mode_for(int wanted, std::uint32_t version) {
  if (wanted == FI_MR_BASIC || wanted == FI_MR_SCALABLE) return wanted;
  if (version < FI_VERSION(1, 5)) return FI_MR_SCALABLE;
  return wanted & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ALLOCATED);
}

// A hint of zero leaves the choice to us.
template <typename Value>
Value or_else(Value hint, std::type_identity_t<Value> ours) {
  return hint != Value{} ? hint : ours;
}

// fi_freeinfo() frees these.
void* copy_of(const void* bytes, std::size_t size) {
  void* const copy = std::malloc(size);
  if (copy == nullptr) throw std::bad_alloc();
  return std::memcpy(copy, bytes, size);
}

char* copy_of_name(const char* name) {
  return static_cast<char*>(copy_of(name, std::strlen(name) + 1));
}

void describe_transfers(fi_info& info, const Terms& terms, const fi_info& hints) {
  const fi_tx_attr transmit = or_empty(hints.tx_attr);
  const fi_rx_attr receive = or_empty(hints.rx_attr);
  const std::uint64_t order = (free_orders & terms.orders) | transmit.msg_order | receive.msg_order;
  info.caps = capabilities_for(with_implied(hints.caps) | transmit.caps | receive.caps) &
              terms.capabilities;

  info.tx_attr->caps = info.caps & transmit_capabilities;
  info.tx_attr->op_flags = transmit.op_flags;
  info.tx_attr->msg_order = order;
  info.tx_attr->inject_size = terms.inject_bytes;
  info.tx_attr->size = or_else(transmit.size, queue_size);
  info.tx_attr->iov_limit = terms.parts;

  info.rx_attr->caps = info.caps & receive_capabilities;
  info.rx_attr->op_flags = receive.op_flags;
  info.rx_attr->msg_order = order;
  info.rx_attr->size = or_else(receive.size, terms.receives);
  info.rx_attr->iov_limit = terms.parts;

  fi_ep_attr& endpoint = *info.ep_attr;
  endpoint.type = terms.type;
  endpoint.protocol = terms.protocol;
  endpoint.protocol_version = 1;
  endpoint.max_msg_size = terms.message_bytes;
  endpoint.tx_ctx_cnt = endpoint.rx_ctx_cnt = 1;
  if (terms.type == FI_EP_DGRAM) return;

  info.tx_attr->rma_iov_limit = 1;
  // Each holds only where `order` has the matching bit.
  endpoint.max_order_raw_size = endpoint.max_order_war_size = endpoint.max_order_waw_size =
      largest_message;
  endpoint.mem_tag_format = or_else(or_empty(hints.ep_attr).mem_tag_format, any_tag_format);
}

// Open MPI opens a domain for messages, and then asks what windows can do in that same one.
void keep_to_open_domain(fi_info& info, const fi_info& wanted) {
  fi_domain_attr& domain = *info.domain_attr;
  const fi_domain_attr& hints = *wanted.domain_attr;
  const Domain* const open = Domain::if_ours(&hints.domain->fid);
  require(open != nullptr, FI_ENODATA, "domain_attr.domain is another provider's");
  require(open->terms.type == info.ep_attr->type, FI_ENODATA,
          "the open domain is for the other type of endpoint");
  if (!open->counts_remote_access) {
    require((wanted.caps & FI_RMA_EVENT) == 0, FI_ENODATA, "the open domain lacks FI_RMA_EVENT");
    info.caps &= ~FI_RMA_EVENT;
    info.rx_attr->caps &= ~FI_RMA_EVENT;
  }
  const int modes = (open->virtual_addresses ? FI_MR_VIRT_ADDR : 0) |
                    (open->our_keys ? FI_MR_PROV_KEY : 0) |
                    (open->stays_allocated ? FI_MR_ALLOCATED : 0);
  constexpr int basic = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
  const bool wants_basic = domain.mr_mode == FI_MR_BASIC;
  require(wants_basic ? (modes & basic) == basic : (modes & ~domain.mr_mode) == 0, FI_ENODATA,
          "domain_attr.mr_mode does not fit the domain that is open");
  if (!wants_basic && domain.mr_mode != FI_MR_SCALABLE) domain.mr_mode = modes;
  if (open->lock.shared()) return;
  domain.threading = or_else(hints.threading, FI_THREAD_DOMAIN);
  require(domain.threading == FI_THREAD_DOMAIN, FI_ENODATA,
          "domain_attr.threading asks for more than the domain that is open has");
}

// Each choice is echoed: MPICH gives up if it gets more thread safety than it asked for.
void describe_domain(fi_domain_attr& domain, const fi_domain_attr& hints, std::uint32_t version) {
  domain.domain = hints.domain;
  domain.caps = domain_capabilities;
  domain.threading = or_else(hints.threading, FI_THREAD_SAFE);
  domain.control_progress = or_else(hints.control_progress, FI_PROGRESS_AUTO);
  domain.data_progress = or_else(hints.data_progress, FI_PROGRESS_AUTO);
  domain.resource_mgmt = FI_RM_ENABLED;
  domain.av_type = hints.av_type;
  domain.mr_mode = memory_mode_for(hints.mr_mode, version);
  domain.mr_key_size = sizeof(std::uint64_t);
  domain.cq_cnt = domain.ep_cnt = domain.cntr_cnt = most_objects;
  domain.tx_ctx_cnt = domain.rx_ctx_cnt = most_objects;
  domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = 1;
  domain.mr_iov_limit = max_parts;
  domain.mr_cnt = most_regions;
}

// With FI_SOURCE, `node` and `service` are left unused: an endpoint listens on all its rails, on a
// port of its own choice.
void describe_destination(fi_info& info, const char* node, const char* service, std::uint64_t flags,
                          const fi_info& hints) {
  Name name{};
  try {
    if ((flags & FI_SOURCE) == 0 && (node != nullptr || service != nullptr)) {
      name = name_from_text(node, service, info.ep_attr->type);
    } else if (hints.dest_addr != nullptr) {
      require(hints.dest_addrlen == sizeof name, FI_ENODATA, "dest_addr is no name of ours");
      name = name_at(hints.dest_addr);
      check_name(name, info.ep_attr->type);
    } else {
      return;
    }
  } catch (const Error& error) {
    throw Refusal(FI_ENODATA, error.what());
  }
  info.dest_addr = copy_of(name.data(), sizeof name);
  info.dest_addrlen = sizeof name;
}

// Only an endpoint knows what its rail carries, and whether it can be opened at all.
void describe_datagram_size(fi_info& info, const fi_info& wanted) try {
  const Context context({.log = LogLevel::off, .cache = CacheMode::off});
  const std::size_t most = polyrail::DatagramEndpoint(context, {.backlog = 1}).max_payload();
  require_datagram_size(wanted, most, FI_ENODATA);
  info.ep_attr->max_msg_size = info.tx_attr->inject_size = most;
} catch (const Error& error) {
  // A mistake in a setting must reach the user, who will now open no domain that would report it.
  if (error.status() == Status::invalid_argument && or_empty(wanted.ep_attr).type == FI_EP_DGRAM) {
    std::fprintf(stderr, "polyrail: error: %s\n", error.what());
  }
  throw Refusal(FI_ENODATA, error.what());
}

fi_info* describe(const Terms& terms, std::uint32_t version, const char* node, const char* service,
                  std::uint64_t flags, const fi_info& wanted) {
  require_offered(wanted, terms, FI_ENODATA);
  require_no_newer_wishes(wanted.domain_attr, version);

  // Only libfabric knows how large its structures are in the version that is running.
  std::unique_ptr<fi_info, decltype(&fi_freeinfo)> info(fi_allocinfo(), fi_freeinfo);
  if (!info) throw std::bad_alloc();
  describe_transfers(*info, terms, wanted);
  describe_domain(*info->domain_attr, or_empty(wanted.domain_attr), version);
  info->domain_attr->name = copy_of_name(terms.domain_name);
  info->domain_attr->cq_data_size = terms.data_bytes;
  if (info->domain_attr->domain != nullptr) keep_to_open_domain(*info, wanted);
  // We need no registration, but with this mode FI_INJECT is never used on GPU memory.
  if ((info->caps & FI_HMEM) != 0) {
    info->domain_attr->mr_mode |= or_empty(wanted.domain_attr).mr_mode & FI_MR_HMEM;
  }
  info->src_addr = copy_of(&own_name(), sizeof(Name));
  info->src_addrlen = sizeof(Name);
  describe_destination(*info, node, service, flags, wanted);
  info->fabric_attr->fabric = or_empty(wanted.fabric_attr).fabric;
  info->fabric_attr->name = copy_of_name(our_name);
  if (terms.type == FI_EP_DGRAM) describe_datagram_size(*info, wanted);
  return info.release();
}

}  // namespace

const Terms& terms_for(const fi_info& info, const Terms& otherwise) noexcept {
  const fi_ep_type type = or_empty(info.ep_attr).type;
  if (type == FI_EP_DGRAM) return datagram_terms;
  return type == FI_EP_RDM ? reliable_terms : otherwise;
}

// Whatever is wrong with the settings is reported when a domain is opened.
bool has_cuda_driver() noexcept try {
  static const bool installed = std::ranges::any_of(
      Context({.log = LogLevel::off, .cache = CacheMode::off}).rails(),
      [](const RailInfo& rail) { return rail.name == "cuda" && rail.available; });
  return installed;
} catch (const std::exception&) {
  return false;
}

std::uint64_t with_implied(std::uint64_t capabilities) noexcept {
  const auto imply = [&](std::uint64_t kinds, std::uint64_t directions) {
    if ((capabilities & kinds) != 0 && (capabilities & directions) == 0) capabilities |= directions;
  };
  imply(FI_MSG | FI_TAGGED, FI_SEND | FI_RECV);
  imply(FI_RMA | FI_ATOMIC, FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE);
  return capabilities;
}

int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** result) noexcept {
  return guarded([&] {
    if ((flags & for_layering) != 0) {
      return refuse(FI_ENODATA, "no utility provider is needed on top", FI_LOG_DEBUG);
    }
    const fi_info wanted = or_empty(hints);
    const fi_ep_type type = or_empty(wanted.ep_attr).type;
    // Whoever names no type, as MPI may, takes the first entry, which must be the reliable one.
    fi_info* first = nullptr;
    fi_info** end = &first;
    int error = 0;
    for (const Terms* const terms : {&reliable_terms, &datagram_terms}) {
      if (type != FI_EP_UNSPEC && terms != &terms_for(wanted, reliable_terms)) continue;
      const int refused = guarded([&] {
        *end = describe(*terms, version, node, service, flags, wanted);
        end = &(*end)->next;
      });
      if (error == 0) error = refused;
    }
    if (first == nullptr) return error;
    *result = first;
    return 0;
  });
}

}  // namespace polyrail::fi
