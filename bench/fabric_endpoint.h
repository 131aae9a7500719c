// A libfabric endpoint for tagged messages, with the objects that it needs around it.
#pragma once

#include <fmt/core.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

namespace polyrail::bench {

inline void check_fabric(ssize_t result, const char* what) {
  if (result >= 0) return;
  const char* reason = fi_strerror(static_cast<int>(-result));
  throw std::runtime_error(fmt::format("{} failed: {}", what, reason));
}

class FabricEndpoint {
 public:
  // Asks for what Open MPI does: directed receives, and messages that match in order.
  FabricEndpoint(const char* provider, bool threaded) {
    const Info hints(fi_allocinfo());
    hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = threaded ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
    hints->fabric_attr->prov_name = strdup(provider);
    fi_info* found = nullptr;
    check_fabric(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &found),
                 "finding the provider, in libfabric or FI_PROVIDER_PATH,");
    info_.reset(found);

    fi_av_attr table{};
    fi_cq_attr tagged{};
    tagged.format = FI_CQ_FORMAT_TAGGED;
    open(fabric_, [&](auto out) { return fi_fabric(found->fabric_attr, out, nullptr); });
    open(domain_, [&](auto out) { return fi_domain(fabric_.get(), found, out, nullptr); });
    open(addresses_, [&](auto out) { return fi_av_open(domain_.get(), &table, out, nullptr); });
    open(queue_, [&](auto out) { return fi_cq_open(domain_.get(), &tagged, out, nullptr); });
    open(endpoint_, [&](auto out) { return fi_endpoint(domain_.get(), found, out, nullptr); });
    check_fabric(fi_ep_bind(endpoint(), &addresses_->fid, 0), "fi_ep_bind");
    check_fabric(fi_ep_bind(endpoint(), &queue_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
    check_fabric(fi_enable(endpoint()), "fi_enable");
  }

  [[nodiscard]] fid_ep* endpoint() const { return endpoint_.get(); }
  [[nodiscard]] fid_cq* queue() const { return queue_.get(); }
  [[nodiscard]] std::size_t inject_size() const { return info_->tx_attr->inject_size; }

  [[nodiscard]] std::vector<std::byte> name() const {
    std::vector<std::byte> name(most_name_bytes);
    std::size_t size = name.size();
    check_fabric(fi_getname(&endpoint_->fid, name.data(), &size), "fi_getname");
    name.resize(size);
    return name;
  }

  fi_addr_t insert(std::span<const std::byte> name) {
    fi_addr_t peer = FI_ADDR_NOTAVAIL;
    const int inserted = fi_av_insert(addresses_.get(), name.data(), 1, &peer, 0, nullptr);
    check_fabric(inserted == 0 ? -FI_EADDRNOTAVAIL : inserted, "fi_av_insert");
    return peer;
  }

 private:
  struct Close {
    void operator()(fi_info* info) const { fi_freeinfo(info); }
    void operator()(auto* object) const { fi_close(&object->fid); }
  };
  template <typename Object>
  using Owned = std::unique_ptr<Object, Close>;
  using Info = Owned<fi_info>;

  static constexpr std::size_t most_name_bytes = 256;

  template <typename Object>
  static void open(Owned<Object>& owner, const auto& call) {
    Object* object = nullptr;
    check_fabric(call(&object), "opening an endpoint");
    owner.reset(object);
  }

  Info info_;
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_av> addresses_;
  Owned<fid_cq> queue_;
  Owned<fid_ep> endpoint_;
};

}  // namespace polyrail::bench
