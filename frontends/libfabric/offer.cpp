#include "offer.h"

#include <fmt/core.h>
#include <polyrail/address.h>
#include <polyrail/transfer.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <string_view>

#include "errors.h"
#include "name.h"
#include "object.h"

namespace polyrail::fi {
namespace {

constexpr std::uint64_t interfaces = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
constexpr std::uint64_t transmit_capabilities = interfaces | FI_SEND | FI_READ | FI_WRITE;
constexpr std::uint64_t receive_capabilities = interfaces | FI_RECV | FI_REMOTE_READ |
                                               FI_REMOTE_WRITE | FI_DIRECTED_RECV | FI_MULTI_RECV |
                                               FI_SOURCE | FI_RMA_EVENT;
// Open MPI insists on both, even where there is only loopback.
constexpr std::uint64_t domain_capabilities = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr std::uint64_t all_capabilities =
    transmit_capabilities | receive_capabilities | domain_capabilities;

constexpr std::uint64_t free_orders = FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |
                                      FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;

constexpr std::size_t queue_size = std::size_t{1} << 16U;
constexpr std::size_t largest_receive_queue = std::size_t{1} << 20U;
constexpr std::size_t most_objects = std::size_t{1} << 16U;
constexpr std::size_t most_regions = std::size_t{1} << 20U;
constexpr std::size_t largest_message = PTRDIFF_MAX;
constexpr std::uint32_t protocol = FI_PROV_SPECIFIC | 0x706cU;
constexpr std::uint64_t any_tag_format = 0xaaaaaaaaaaaaaaaa;

// Private to libfabric: ofi_rxm and ofi_rxd look for a provider to sit on. If we answered, Open MPI
// would take that stack instead of us.
constexpr std::uint64_t for_layering = std::uint64_t{1} << 59U;

class Checker {
 public:
  explicit Checker(int error) : error_(error) {}

  void holds(bool condition, const char* otherwise) const { require(condition, error_, otherwise); }

  void bits(const char* field, std::uint64_t wanted, std::uint64_t offered, fi_type type) const {
    const std::uint64_t missing = wanted & ~offered;
    if (missing == 0) return;
    const std::string names = text_of(&missing, type);  // libfabric has none for some bits
    refuse_value(field, names.empty() ? fmt::format("0x{:x}", missing) : names);
  }

  // A field that is 0 leaves the choice to us.
  template <typename Value>
  void one_of(const char* field, Value wanted, std::type_identity_t<Value> ours,
              fi_type type) const {
    if (wanted != Value{} && wanted != ours) refuse_value(field, text_of(&wanted, type));
  }

  void at_most(const char* field, std::size_t wanted, std::size_t limit) const {
    if (wanted <= limit) return;
    throw Refusal(error_, fmt::format("{} asks for {}, and the most is {}", field, wanted, limit));
  }

  void is_ours(const char* field, const char* name) const {
    if (name == nullptr || std::string_view(name) == our_name) return;
    refuse_value(field, fmt::format("{:?}", std::string_view(name)));
  }

  void check(const fi_tx_attr& wanted) const {
    bits("tx_attr.caps", wanted.caps, all_capabilities, FI_TYPE_CAPS);
    bits("tx_attr.op_flags", wanted.op_flags, transmit_defaults, FI_TYPE_OP_FLAGS);
    bits("tx_attr.msg_order", wanted.msg_order, free_orders | fenced_orders, FI_TYPE_MSG_ORDER);
    holds(wanted.comp_order == FI_ORDER_NONE, "tx_attr.comp_order: completions are unordered");
    at_most("tx_attr.inject_size", wanted.inject_size, max_inject_bytes);
    at_most("tx_attr.size", wanted.size, queue_size);
    at_most("tx_attr.iov_limit", wanted.iov_limit, max_parts);
    at_most("tx_attr.rma_iov_limit", wanted.rma_iov_limit, 1);
  }

  void check(const fi_rx_attr& wanted) const {
    bits("rx_attr.caps", wanted.caps, all_capabilities, FI_TYPE_CAPS);
    bits("rx_attr.op_flags", wanted.op_flags, receive_defaults, FI_TYPE_OP_FLAGS);
    bits("rx_attr.msg_order", wanted.msg_order, free_orders | fenced_orders, FI_TYPE_MSG_ORDER);
    holds(wanted.comp_order == FI_ORDER_NONE, "rx_attr.comp_order: completions are unordered");
    at_most("rx_attr.size", wanted.size, largest_receive_queue);
    at_most("rx_attr.iov_limit", wanted.iov_limit, max_parts);
  }

  void check(const fi_ep_attr& wanted) const {
    one_of("ep_attr.type", wanted.type, FI_EP_RDM, FI_TYPE_EP_TYPE);
    one_of("ep_attr.protocol", wanted.protocol, protocol, FI_TYPE_PROTOCOL);
    at_most("ep_attr.protocol_version", wanted.protocol_version, 1);
    at_most("ep_attr.max_msg_size", wanted.max_msg_size, largest_message);
    at_most("ep_attr.max_order_raw_size", wanted.max_order_raw_size, largest_message);
    at_most("ep_attr.max_order_war_size", wanted.max_order_war_size, largest_message);
    at_most("ep_attr.max_order_waw_size", wanted.max_order_waw_size, largest_message);
    holds(wanted.tx_ctx_cnt <= 1 && wanted.rx_ctx_cnt <= 1,
          "ep_attr.tx_ctx_cnt, rx_ctx_cnt: there are no scalable endpoints or shared contexts");
    at_most("ep_attr.auth_key_size", wanted.auth_key_size, 0);
  }

  void check(const fi_domain_attr& wanted) const {
    is_ours("domain_attr.name", wanted.name);
    bits("domain_attr.caps", wanted.caps, domain_capabilities, FI_TYPE_CAPS);
    holds(wanted.threading <= FI_THREAD_ENDPOINT, "domain_attr.threading is unknown");
    holds(wanted.av_type <= FI_AV_TABLE, "domain_attr.av_type is unknown");
    const int legacy = wanted.mr_mode & (FI_MR_BASIC | FI_MR_SCALABLE);
    holds(legacy == 0 || wanted.mr_mode == FI_MR_BASIC || wanted.mr_mode == FI_MR_SCALABLE,
          "domain_attr.mr_mode: FI_MR_BASIC and FI_MR_SCALABLE stand alone");
    at_most("domain_attr.cq_data_size", wanted.cq_data_size, sizeof(std::uint64_t));
    at_most("domain_attr.mr_key_size", wanted.mr_key_size, sizeof(std::uint64_t));
    at_most("domain_attr.mr_iov_limit", wanted.mr_iov_limit, max_parts);
    at_most("domain_attr.mr_cnt", wanted.mr_cnt, most_regions);
    at_most("domain_attr.cq_cnt", wanted.cq_cnt, most_objects);
    at_most("domain_attr.ep_cnt", wanted.ep_cnt, most_objects);
    at_most("domain_attr.cntr_cnt", wanted.cntr_cnt, most_objects);
    at_most("domain_attr.max_ep_tx_ctx", wanted.max_ep_tx_ctx, 1);
    at_most("domain_attr.max_ep_rx_ctx", wanted.max_ep_rx_ctx, 1);
    at_most("domain_attr.max_ep_stx_ctx", wanted.max_ep_stx_ctx, 0);
    at_most("domain_attr.max_ep_srx_ctx", wanted.max_ep_srx_ctx, 0);
    at_most("domain_attr.auth_key_size", wanted.auth_key_size, 0);
  }

 private:
  static std::string text_of(const void* value, fi_type type) {
    std::array<char, 1024> text{};
    return fi_tostr_r(text.data(), text.size(), value, type);
  }

  [[noreturn]] void refuse_value(const char* field, const std::string& value) const {
    throw Refusal(error_, fmt::format("{} asks for {}, which is not offered", field, value));
  }

  int error_;
};

// fi_domain_attr has grown past the headers that we may be built against.
void require_no_newer_wishes(const fi_domain_attr* hints, std::uint32_t version) {
  if (hints == nullptr) return;
  const auto field = [&](std::size_t after_tclass, auto value) {
    const std::size_t at = offsetof(fi_domain_attr, tclass) + after_tclass;
    std::memcpy(&value, reinterpret_cast<const std::byte*>(hints) + at, sizeof value);
    return value;
  };
  const Checker checker(FI_ENODATA);
  constexpr std::size_t word = sizeof(std::size_t);
  if (version < FI_VERSION(1, 20)) return;
  checker.at_most("domain_attr.max_ep_auth_key", field(word, std::size_t{}), 0);
  if (version < FI_VERSION(2, 0)) return;
  checker.at_most("domain_attr.max_group_id", field(2 * word, std::uint32_t{}), 0);
}

// With no hints it lists everything: MPICH sends that list back as its hints.
std::uint64_t capabilities_for(std::uint64_t wanted) {
  if (wanted == 0) return all_capabilities;
  if ((wanted & interfaces) == 0) wanted |= interfaces;
  wanted = with_implied(wanted) | domain_capabilities;
  return (wanted & FI_MSG) != 0 && (wanted & FI_RECV) != 0 ? wanted | FI_MULTI_RECV : wanted;
}

// We need no mode, but keys that are random and addresses that are virtual cost nothing either.
int memory_mode_for(int wanted, std::uint32_t version) {
  if (wanted == FI_MR_BASIC || wanted == FI_MR_SCALABLE) return wanted;
  if (version < FI_VERSION(1, 5)) return FI_MR_SCALABLE;
  return wanted & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY);
}

// A hint of zero leaves the choice to us.
template <typename Value>
Value or_else(Value hint, std::type_identity_t<Value> ours) {
  return hint != Value{} ? hint : ours;
}

template <typename Attributes>
Attributes or_empty(const Attributes* hints) {
  return hints != nullptr ? *hints : Attributes{};
}

// fi_freeinfo() frees these.
void* copy_of(const void* bytes, std::size_t size) {
  void* const copy = std::malloc(size);
  if (copy == nullptr) throw std::bad_alloc();
  return std::memcpy(copy, bytes, size);
}

char* copy_of_our_name() {
  return static_cast<char*>(copy_of(our_name, std::strlen(our_name) + 1));
}

void describe_transfers(fi_info& info, const fi_info& hints) {
  const fi_tx_attr transmit = or_empty(hints.tx_attr);
  const fi_rx_attr receive = or_empty(hints.rx_attr);
  const std::uint64_t order = free_orders | transmit.msg_order | receive.msg_order;
  info.caps = capabilities_for(with_implied(hints.caps) | transmit.caps | receive.caps);

  info.tx_attr->caps = info.caps & transmit_capabilities;
  info.tx_attr->op_flags = transmit.op_flags;
  info.tx_attr->msg_order = order;
  info.tx_attr->inject_size = max_inject_bytes;
  info.tx_attr->size = or_else(transmit.size, queue_size);
  info.tx_attr->iov_limit = max_parts;
  info.tx_attr->rma_iov_limit = 1;

  info.rx_attr->caps = info.caps & receive_capabilities;
  info.rx_attr->op_flags = receive.op_flags;
  info.rx_attr->msg_order = order;
  info.rx_attr->size = or_else(receive.size, queue_size);
  info.rx_attr->iov_limit = max_parts;

  fi_ep_attr& endpoint = *info.ep_attr;
  endpoint.type = FI_EP_RDM;
  endpoint.protocol = protocol;
  endpoint.protocol_version = 1;
  endpoint.max_msg_size = largest_message;
  // Each holds only where `order` has the matching bit.
  endpoint.max_order_raw_size = endpoint.max_order_war_size = endpoint.max_order_waw_size =
      largest_message;
  endpoint.mem_tag_format = or_else(or_empty(hints.ep_attr).mem_tag_format, any_tag_format);
  endpoint.tx_ctx_cnt = endpoint.rx_ctx_cnt = 1;
}

// Each choice is echoed: MPICH gives up if it gets more thread safety than it asked for.
void describe_domain(fi_domain_attr& domain, const fi_domain_attr& hints, std::uint32_t version) {
  domain.domain = hints.domain;
  domain.name = copy_of_our_name();
  domain.caps = domain_capabilities;
  domain.threading = or_else(hints.threading, FI_THREAD_SAFE);
  domain.control_progress = or_else(hints.control_progress, FI_PROGRESS_AUTO);
  domain.data_progress = or_else(hints.data_progress, FI_PROGRESS_AUTO);
  domain.resource_mgmt = FI_RM_ENABLED;
  domain.av_type = hints.av_type;
  domain.mr_mode = memory_mode_for(hints.mr_mode, version);
  domain.mr_key_size = domain.cq_data_size = sizeof(std::uint64_t);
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
      name = name_from_text(node, service);
    } else if (hints.dest_addr != nullptr) {
      require(hints.dest_addrlen == sizeof name, FI_ENODATA, "dest_addr is no name of ours");
      name = name_at(hints.dest_addr);
      other_address(name);  // to refuse a damaged one
    } else {
      return;
    }
  } catch (const Error& error) {
    throw Refusal(FI_ENODATA, error.what());
  }
  info.dest_addr = copy_of(name.data(), sizeof name);
  info.dest_addrlen = sizeof name;
}

}  // namespace

std::uint64_t with_implied(std::uint64_t capabilities) noexcept {
  const auto imply = [&](std::uint64_t kinds, std::uint64_t directions) {
    if ((capabilities & kinds) != 0 && (capabilities & directions) == 0) capabilities |= directions;
  };
  imply(FI_MSG | FI_TAGGED, FI_SEND | FI_RECV);
  imply(FI_RMA | FI_ATOMIC, FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE);
  return capabilities;
}

void require_offered(const fi_info& wanted, int error) {
  const Checker checker(error);
  checker.bits("caps", wanted.caps, all_capabilities, FI_TYPE_CAPS);
  checker.one_of("addr_format", wanted.addr_format, FI_FORMAT_UNSPEC, FI_TYPE_ADDR_FORMAT);
  checker.holds(wanted.src_addr == nullptr ||
                    (wanted.src_addrlen == sizeof(Name) && name_at(wanted.src_addr) == own_name()),
                "src_addr: an endpoint chooses its own name");
  checker.check(or_empty(wanted.ep_attr));
  checker.check(or_empty(wanted.tx_attr));
  checker.check(or_empty(wanted.rx_attr));
  checker.check(or_empty(wanted.domain_attr));
  checker.is_ours("fabric_attr.name", or_empty(wanted.fabric_attr).name);
}

int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** result) noexcept {
  return guarded([&] {
    if ((flags & for_layering) != 0) {
      return refuse(FI_ENODATA, "no utility provider is needed on top", FI_LOG_DEBUG);
    }
    const fi_info wanted = or_empty(hints);
    require_offered(wanted, FI_ENODATA);
    require_no_newer_wishes(wanted.domain_attr, version);

    // Only libfabric knows how large its structures are in the version that is running.
    std::unique_ptr<fi_info, decltype(&fi_freeinfo)> info(fi_allocinfo(), fi_freeinfo);
    if (!info) throw std::bad_alloc();
    describe_transfers(*info, wanted);
    describe_domain(*info->domain_attr, or_empty(wanted.domain_attr), version);
    info->src_addr = copy_of(&own_name(), sizeof(Name));
    info->src_addrlen = sizeof(Name);
    describe_destination(*info, node, service, flags, wanted);
    info->fabric_attr->fabric = or_empty(wanted.fabric_attr).fabric;
    info->fabric_attr->name = copy_of_our_name();
    *result = info.release();
    return 0;
  });
}

}  // namespace polyrail::fi
