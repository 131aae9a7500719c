// An FI_EP_DGRAM endpoint. A send completes as it is posted; a receive is filled by progress().
#pragma once

#include <polyrail/datagram.h>

#include <array>
#include <deque>
#include <vector>

#include "any_endpoint.h"
#include "descriptor.h"

namespace polyrail::fi {

class DatagramEndpoint final : public Object<DatagramEndpoint, fid_ep>, public AnyEndpoint {
 public:
  DatagramEndpoint(Domain& owner, const fi_info* info, void* context);

  using AnyEndpoint::bind;
  using AnyEndpoint::control;
  void close();

  [[nodiscard]] Name name() const noexcept { return native_.address(); }
  // `flags` are null for the endpoint's defaults.
  ssize_t send(const iovec* list, std::size_t count, fi_addr_t to, void* context,
               const std::uint64_t* flags = nullptr) noexcept;
  ssize_t receive(const iovec* list, std::size_t count, void* context,
                  const std::uint64_t* flags = nullptr) noexcept;
  void cancel(void* context) noexcept;

  void progress() noexcept override;
  int wait_descriptor() override;
  bool arm() noexcept override;

 private:
  class Peers final : public PeerMap {
   public:
    explicit Peers(polyrail::DatagramEndpoint& endpoint) noexcept : endpoint_(endpoint) {}

   private:
    Peer add_peer(const Name& name) override {
      return endpoint_.add_peer(name == own_name() ? endpoint_.address() : name);
    }
    void on_unlisted(Listing& listing) noexcept override {
      endpoint_.remove_peer(std::exchange(listing.peer, no_peer));
    }

    polyrail::DatagramEndpoint& endpoint_;
  };

  struct Receive {
    void* context = nullptr;
    bool reported = false;
    std::array<iovec, datagram_terms.parts> parts{};
    std::size_t count = 0;
  };

  PeerMap& peer_map() noexcept override { return peers_; }
  [[nodiscard]] bool can_receive() const noexcept {
    return !posted_.empty() && !receives.queue->is_full();
  }
  Datagram fill(const Receive& posted) noexcept;
  void complete(const Receive& posted, const Datagram& datagram) noexcept;

  const std::size_t most_posted_;
  polyrail::DatagramEndpoint native_;
  Peers peers_{native_};
  std::deque<Receive> posted_;
  std::vector<std::byte> joined_;  // for a list of buffers
  Descriptor gate_;                // an epoll set, which passes on `gated_` while it is open
  int gated_ = -1;
  bool gate_open_ = false;
};

}  // namespace polyrail::fi
