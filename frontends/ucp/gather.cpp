#include "gather.h"

#include <algorithm>
#include <memory>

namespace polyrail::ucp {

std::pair<Gather*, ucs_status_t> Gather::begin(ucp_ep& ep, Gatherer* gatherer) {
  if (gatherer == nullptr) gatherer = &ep.gatherers.emplace_back(Gatherer{.thread = this_thread()});
  if (Gather* const failed = gatherer->open) {
    if (!failed->request_.wants_quiet) return {nullptr, failed->failure_};
    failed->gatherer_ = nullptr;
    gatherer->open = nullptr;
  }
  Request& request = begin_request(ep, Kind::transfer, {});
  make_flow(request, [&] {
    gatherer->open = new Gather(request);
    gatherer->open->gatherer_ = gatherer;
  });
  if (gatherer->open != nullptr) return {gatherer->open, UCS_OK};
  release(request);
  return {nullptr, UCS_ERR_NO_MEMORY};
}

ucs_status_t Gather::end_gathering(ucp_ep& ep) noexcept {
  const auto ours = std::ranges::find(ep.gatherers, this_thread(), &Gatherer::thread);
  if (ours == ep.gatherers.end()) return UCS_OK;
  if (ours->open != nullptr) ours->open->gatherer_ = nullptr;
  const ucs_status_t failure = ours->failure;
  ep.gatherers.erase(ours);
  return failure;
}

void Gather::break_off(ucp_ep& ep) noexcept {
  const auto ours = std::ranges::find(ep.gatherers, this_thread(), &Gatherer::thread);
  if (ours != ep.gatherers.end() && ours->open != nullptr) ours->open->request_.wants_quiet = true;
  end_gathering(ep);
}

void Gather::post() noexcept {
  leave<Unposted>(*this);
  ucp_ep& ep = *request_.ep;
  Endpoint& endpoint = worker_.endpoint;
  auto& writes = std::get<std::vector<WritePiece>>(batches_);
  auto& reads = std::get<std::vector<ReadPiece>>(batches_);
  attempt([&] {
    if (!writes.empty()) {
      launch(ep.transfer_backlog, fenced(ep, memory_,
                                         [&endpoint, batch = std::move(writes),
                                          remote = remote_](const TransferOptions& options) {
                                           return endpoint.write_batch(batch, remote, options);
                                         }));
    }
    if (!reads.empty()) {
      launch(ep.transfer_backlog, fenced(ep, memory_,
                                         [&endpoint, batch = std::move(reads),
                                          remote = remote_](const TransferOptions& options) {
                                           return endpoint.read_batch(batch, remote, options);
                                         }));
    }
  });
  if (pieces_.empty()) look_again();
}

ucs_status_t Gather::conclude() noexcept {
  if (gatherer_ != nullptr) {
    gatherer_->open = nullptr;
    if (gatherer_->failure == UCS_OK && !request_.wants_quiet) gatherer_->failure = failure_;
  }
  return failure_;
}

}  // namespace polyrail::ucp
