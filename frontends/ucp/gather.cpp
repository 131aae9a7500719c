#include "gather.h"

#include <algorithm>
#include <memory>

namespace polyrail::ucp {
namespace {

auto find_ours(ucp_ep& ep) noexcept {
  return std::ranges::find(ep.gatherers, this_thread(), &Gatherer::thread);
}

// A request that nobody holds stays so, since any flush has to report its failure.
void keep_as_last(Gatherer& gatherer, Request& request) noexcept {
  const bool is_held = request.holders != 0;
  if (is_held) ++request.holders;
  gatherer.last.reset(is_held ? &request : nullptr);
}

bool holds_last(const Gatherer& gatherer) noexcept {
  return gatherer.last != nullptr && gatherer.last->holders > 1;
}

}  // namespace

std::pair<Gather*, ucs_status_t> Gather::begin(ucp_ep& ep, Gatherer* gatherer) {
  if (gatherer == nullptr) gatherer = &ep.gatherers.emplace_back(Gatherer{.thread = this_thread()});
  if (Gather* const failed = gatherer->open) {
    failed->detach();
    if (!failed->request_.is_cancelled) return {nullptr, failed->failure_};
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
  const auto ours = find_ours(ep);
  if (ours == ep.gatherers.end()) return UCS_OK;
  if (ours->open != nullptr) ours->open->gatherer_ = nullptr;
  const ucs_status_t failure = ours->failure;
  ep.gatherers.erase(ours);
  return failure;
}

void Gather::break_off(ucp_ep& ep) noexcept {
  const auto ours = find_ours(ep);
  if (ours == ep.gatherers.end()) return;
  if (ours->open != nullptr) keep_as_last(*ours, ours->open->request_);
  if (holds_last(*ours)) ep.has_broken_off = ours->has_broken_off = ours->last->wants_quiet = true;
}

void Gather::resume(ucp_ep& ep) noexcept {
  const auto ours = find_ours(ep);
  if (ours != ep.gatherers.end() && std::exchange(ours->has_broken_off, false)) {
    if (holds_last(*ours)) {
      ours->last->wants_quiet = ours->last->is_cancelled;
    } else {
      end_gathering(ep);
    }
  }
  ep.has_broken_off = std::ranges::any_of(ep.gatherers, &Gatherer::has_broken_off);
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

void Gather::detach() noexcept {
  Gatherer& gatherer = *std::exchange(gatherer_, nullptr);
  gatherer.open = nullptr;
  if (gatherer.failure == UCS_OK && !request_.is_cancelled) gatherer.failure = failure_;
  keep_as_last(gatherer, request_);
}

ucs_status_t Gather::conclude() noexcept {
  if (gatherer_ != nullptr) detach();
  return failure_;
}

}  // namespace polyrail::ucp
