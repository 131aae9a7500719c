// The call that sends an active message.
#include <ucp/api/ucp.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "active_head.h"
#include "ep.h"
#include "outflow.h"

using namespace polyrail;
using namespace polyrail::ucp;

namespace {

class ActiveSend final : public Outflow {
 public:
  using Outflow::Outflow;

  // The flow may be gone afterwards.
  void send(Head head, ConstBytes header) noexcept {
    const Payload payload{.bytes = buffer_.size(), .serial = ++worker_.serial};
    attempt([&] {
      head.has_payload |=
          buffer_.size() > most_inline_bytes || buffer_.is_on_gpu(worker_.context.library);
      if (!head.has_payload) count_as_eager(request_);
      const std::size_t front = head.has_payload ? sizeof payload : buffer_.size();
      Staging staging = make_staging(front + header.size());
      if (head.has_payload) std::memcpy(staging.get(), &payload, sizeof payload);
      for (std::size_t at = 0; !head.has_payload && at != front && failure_ == UCS_OK;)
        at += pack(at, {staging.get() + at, front - at});
      std::ranges::copy(header, staging.get() + front);
      if (failure_ == UCS_OK) send_head(head, front + header.size(), std::move(staging));
    });
    if (head.has_payload) return start(payload.tag(), Level::reusable);
    end_if_idle();
  }

 private:
  // A head that the library could not send at once may complete after a later one. Handlers must
  // run in order, so the later one waits.
  void send_head(Head head, std::size_t size, Staging staging) {
    const ConstBytes bytes(staging.get(), size);
    launch(
        request_.ep->head_backlog,
        [this, head, bytes](Task* task) {
          ucp_ep& ep = *request_.ep;
          if (ep.is_head_under_way) return Posting{.status = Status::busy};
          const Posting posting = worker_.endpoint.send(ep.peer, head_tag, bytes,
                                                        {.context = task,
                                                         .data = std::bit_cast<std::uint64_t>(head),
                                                         .has_data = true,
                                                         .silent_at_once = true,
                                                         .memory = MemoryKind::host});
          if (posting && !is_done(posting)) {
            head_ = task;
            ep.is_head_under_way = true;
          }
          return posting;
        },
        std::move(staging));
  }

  void let_next_head_go() noexcept {
    if (std::exchange(head_, nullptr) != nullptr && request_.ep != nullptr)
      request_.ep->is_head_under_way = false;
  }

  void on_piece(Piece& piece) override {
    if (&piece == head_) let_next_head_go();
    Outflow::on_piece(piece);
  }

  ucs_status_t conclude() noexcept override {
    let_next_head_go();
    return Outflow::conclude();
  }

  const Task* head_ = nullptr;  // while it is under way
};

}  // namespace

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void* header,
                                 std::size_t header_length, const void* buffer, std::size_t count,
                                 const ucp_request_param_t* param) {
  const Turn turn(ep->worker);
  return guarded(__func__, [&] {
    if (const ucs_status_t refusal = refusal_of(*ep, *param); refusal != UCS_OK)
      return pointer_of(refusal);
    if (id > UINT16_MAX) throw Error(Status::invalid_argument, "the id is above 65,535");
    if (header_length > most_header_bytes)
      throw Error(Status::invalid_argument, "the header is longer than 16 KiB");
    const Head head{.id = static_cast<std::uint16_t>(id),
                    .header_bytes = static_cast<std::uint16_t>(header_length),
                    .wants_reply = has_flag(*param, UCP_AM_SEND_FLAG_REPLY),
                    .is_eager = has_flag(*param, UCP_AM_SEND_FLAG_EAGER),
                    .has_payload = has_flag(*param, UCP_AM_SEND_FLAG_RNDV)};
    if (head.is_eager && head.has_payload)
      throw Error(Status::invalid_argument, "the flags ask for both eager and rendezvous");
    return start_flow(*ep, Kind::send, *param, [&](ucp::Request& request) {
      (new ActiveSend(request, {buffer, count, *param}))
          ->send(head, {static_cast<const std::byte*>(header), header_length});
    });
  });
}
