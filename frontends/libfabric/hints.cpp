#include "hints.h"

#include <fmt/core.h>
#include <polyrail/transfer.h>

#include <array>
#include <cstring>
#include <string>
#include <string_view>

#include "errors.h"
#include "name.h"
#include "offer.h"

namespace polyrail::fi {
namespace {

class Checker {
 public:
  explicit Checker(int error, const Terms& terms = reliable_terms) : error_(error), terms_(terms) {}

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

  void is_ours(const char* field, const char* name, const char* ours = our_name) const {
    if (name == nullptr || std::string_view(name) == ours) return;
    refuse_value(field, fmt::format("{:?}", std::string_view(name)));
  }

  void check(const fi_tx_attr& wanted) const {
    bits("tx_attr.caps", wanted.caps, terms_.capabilities, FI_TYPE_CAPS);
    bits("tx_attr.op_flags", wanted.op_flags, terms_.transmit_flags, FI_TYPE_OP_FLAGS);
    bits("tx_attr.msg_order", wanted.msg_order, terms_.orders, FI_TYPE_MSG_ORDER);
    holds(wanted.comp_order == FI_ORDER_NONE, "tx_attr.comp_order: completions are unordered");
    at_most("tx_attr.inject_size", wanted.inject_size, terms_.inject_bytes);
    at_most("tx_attr.size", wanted.size, queue_size);
    at_most("tx_attr.iov_limit", wanted.iov_limit, terms_.parts);
    at_most("tx_attr.rma_iov_limit", wanted.rma_iov_limit, 1);
  }

  void check(const fi_rx_attr& wanted) const {
    bits("rx_attr.caps", wanted.caps, terms_.capabilities, FI_TYPE_CAPS);
    bits("rx_attr.op_flags", wanted.op_flags, terms_.receive_flags, FI_TYPE_OP_FLAGS);
    bits("rx_attr.msg_order", wanted.msg_order, terms_.orders, FI_TYPE_MSG_ORDER);
    holds(wanted.comp_order == FI_ORDER_NONE, "rx_attr.comp_order: completions are unordered");
    at_most("rx_attr.size", wanted.size, terms_.most_receives);
    at_most("rx_attr.iov_limit", wanted.iov_limit, terms_.parts);
  }

  void check(const fi_ep_attr& wanted) const {
    one_of("ep_attr.type", wanted.type, terms_.type, FI_TYPE_EP_TYPE);
    one_of("ep_attr.protocol", wanted.protocol, terms_.protocol, FI_TYPE_PROTOCOL);
    at_most("ep_attr.protocol_version", wanted.protocol_version, 1);
    at_most("ep_attr.max_msg_size", wanted.max_msg_size, terms_.message_bytes);
    at_most("ep_attr.max_order_raw_size", wanted.max_order_raw_size, largest_message);
    at_most("ep_attr.max_order_war_size", wanted.max_order_war_size, largest_message);
    at_most("ep_attr.max_order_waw_size", wanted.max_order_waw_size, largest_message);
    holds(wanted.tx_ctx_cnt <= 1 && wanted.rx_ctx_cnt <= 1,
          "ep_attr.tx_ctx_cnt, rx_ctx_cnt: there are no scalable endpoints or shared contexts");
    at_most("ep_attr.auth_key_size", wanted.auth_key_size, 0);
  }

  void check(const fi_domain_attr& wanted) const {
    is_ours("domain_attr.name", wanted.name, terms_.domain_name);
    bits("domain_attr.caps", wanted.caps, domain_capabilities, FI_TYPE_CAPS);
    holds(wanted.threading <= FI_THREAD_ENDPOINT, "domain_attr.threading is unknown");
    holds(wanted.av_type <= FI_AV_TABLE, "domain_attr.av_type is unknown");
    const int legacy = wanted.mr_mode & (FI_MR_BASIC | FI_MR_SCALABLE);
    holds(legacy == 0 || wanted.mr_mode == FI_MR_BASIC || wanted.mr_mode == FI_MR_SCALABLE,
          "domain_attr.mr_mode: FI_MR_BASIC and FI_MR_SCALABLE stand alone");
    at_most("domain_attr.cq_data_size", wanted.cq_data_size, terms_.data_bytes);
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
  const Terms& terms_;
};

}  // namespace

void require_offered(const fi_info& wanted, const Terms& terms, int error) {
  const Checker checker(error, terms);
  checker.bits("caps", wanted.caps, terms.capabilities, FI_TYPE_CAPS);
  const std::uint64_t caps =
      wanted.caps | or_empty(wanted.tx_attr).caps | or_empty(wanted.rx_attr).caps;
  checker.holds((caps & FI_HMEM) == 0 || has_cuda_driver(),
                "FI_HMEM needs the CUDA driver, libcuda.so.1");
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

void require_datagram_size(const fi_info& wanted, std::size_t most, int error) {
  const Checker checker(error);
  checker.at_most("ep_attr.max_msg_size", or_empty(wanted.ep_attr).max_msg_size, most);
  checker.at_most("tx_attr.inject_size", or_empty(wanted.tx_attr).inject_size, most);
}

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

}  // namespace polyrail::fi
