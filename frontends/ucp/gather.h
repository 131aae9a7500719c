// Serves many puts and gets with few of the library's batches, and with one request.
#pragma once

#include <polyrail/transfer.h>
#include <ucp/api/ucp.h>

#include <cstddef>
#include <tuple>
#include <utility>
#include <vector>

#include "ep.h"
#include "flow.h"

namespace polyrail::ucp {

// Wraps the post of a transfer, which takes its options, so that it keeps the fences before it.
template <typename Post>
[[gnu::always_inline]] inline auto fenced(ucp_ep& ep, MemoryKind memory, Post post) {
  return [&ep, memory, fences = ep.worker.fences, post = std::move(post)](void* context) {
    const Posting posting = post(TransferOptions{
        .context = context, .silent_at_once = true, .fence = ep.fences < fences, .memory = memory});
    if (posting) ep.fences = fences;
    return posting;
  };
}

// It is in its worker's `gathers` while it has pieces that it has not posted.
class Gather final : public Flow, public Hook<Unposted> {
 public:
  explicit Gather(Request& request) noexcept : Flow(request) {}

  // Gives the gather that this thread's next put or get joins, with one more hold on its request.
  // Gives null, and the failure, if the thread's earlier ones have just failed.
  [[gnu::always_inline]] static std::pair<Gather*, ucs_status_t> join(ucp_ep& ep) {
    for (Gatherer& gatherer : ep.gatherers) {
      if (gatherer.thread != this_thread()) continue;
      Gather* const open = gatherer.open;
      if (open == nullptr || open->failure_ != UCS_OK) return begin(ep, &gatherer);
      ++open->request_.holders;
      return {open, UCS_OK};
    }
    return begin(ep, nullptr);
  }
  // Lets nothing more join this thread's gather, and gives what its flush has to report.
  static ucs_status_t end_gathering(ucp_ep& ep) noexcept;
  // Follows a refused put or get. NIXL then frees the request that it holds, with no cancel and no
  // flush, so that has to wait for quiet.
  [[gnu::cold]] static void break_off(ucp_ep& ep) noexcept;
  // Precedes the next put or get. A thread that has freed that request since, and has not flushed,
  // has given its transfer up. Only then is the failure dropped, or it would fail the next one.
  [[gnu::cold]] static void resume(ucp_ep& ep) noexcept;

  template <typename Entry>
  [[gnu::always_inline]] void add(Entry entry, Remote remote, MemoryKind memory) noexcept {
    auto& batch = std::get<std::vector<Entry>>(batches_);
    if (remote != remote_ || memory != memory_ || batch.size() == most_in_batch) [[unlikely]]
      post();
    attempt([&] {
      if (batch.empty()) batch.reserve(most_in_batch);
      batch.push_back(entry);
      remote_ = remote;
      memory_ = memory;
      worker_.gathers.include(*this);
    });
  }
  void post() noexcept;

  [[nodiscard]] void* handle() const noexcept { return request_.handle(); }
  [[nodiscard]] bool has_unposted() const noexcept override { return Hook<Unposted>::listed(); }

 private:
  // The first batches travel while the caller is still naming later pieces.
  static constexpr std::size_t most_in_batch = 1024;

  static std::pair<Gather*, ucs_status_t> begin(ucp_ep& ep, Gatherer* gatherer);
  // Lets nothing more join, and leaves the failure so far to the gatherer.
  void detach() noexcept;
  ucs_status_t conclude() noexcept override;

  std::tuple<std::vector<WritePiece>, std::vector<ReadPiece>> batches_;
  Remote remote_;
  MemoryKind memory_ = MemoryKind::detect;
  Gatherer* gatherer_ = nullptr;  // while more may join
};

}  // namespace polyrail::ucp
