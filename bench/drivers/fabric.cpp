// The drivers' loops on the libfabric provider that FI_PROVIDER names.
#include <rdma/fi_tagged.h>

#include <array>
#include <cstdlib>

#include "drivers/command.h"
#include "fabric_endpoint.h"

namespace polyrail::bench {
namespace {

const char* provider() {
  const char* name = std::getenv("FI_PROVIDER");
  if (name == nullptr) cli::fail("set FI_PROVIDER to the provider to time");
  return name;
}

class FabricEnd {
 public:
  explicit FabricEnd(bool shared) : fabric_(provider(), shared) {}

  [[nodiscard]] Packed address() const { return fabric_.name(); }
  void connect(const Packed& address) { peer_ = fabric_.insert(address); }

  void send(Buffer buffer, std::uint64_t tag) {
    if (buffer.size() <= inject_size_) {
      return post([&] { return fi_tinject(endpoint_, buffer.data(), buffer.size(), peer_, tag); });
    }
    post([&] {
      return fi_tsend(endpoint_, buffer.data(), buffer.size(), nullptr, peer_, tag, this);
    });
    ++pending_;
  }
  void receive(Buffer buffer, std::uint64_t tag) {
    post([&] {
      return fi_trecv(endpoint_, buffer.data(), buffer.size(), nullptr, peer_, tag, 0, this);
    });
    ++pending_;
  }

  void progress() {
    const ssize_t count = fi_cq_read(fabric_.queue(), entries_.data(), entries_.size());
    if (count == -FI_EAGAIN) return;
    check_fabric(count, "a message");
    pending_ -= count;
  }
  void complete() {
    while (pending_ != 0) progress();
  }

 private:
  void post(const auto& call) {
    for (ssize_t result = call(); result != 0; result = call()) {
      if (result != -FI_EAGAIN) check_fabric(result, "posting");
      progress();
    }
  }

  FabricEndpoint fabric_;
  fid_ep* endpoint_ = fabric_.endpoint();
  std::size_t inject_size_ = fabric_.inject_size();
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  std::size_t pending_ = 0;
  std::array<fi_cq_tagged_entry, completion_batch> entries_{};
};

}  // namespace
}  // namespace polyrail::bench

int main(int argc, char** argv) {
  return polyrail::bench::run_driver<polyrail::bench::FabricEnd>(argc, argv);
}
