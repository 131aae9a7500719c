// A handler for active messages, which keeps what it is given.
#pragma once

#include <deque>
#include <functional>

#include "ucp/rig.h"

namespace polyrail::test {

struct Arrival {
  [[nodiscard]] bool is_rendezvous() const { return (flags & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0; }

  Buffer header;
  void* data;
  std::size_t length;
  std::uint64_t flags;
  ucp_ep_h reply;
  Buffer payload{};  // empty for a rendezvous that has not been fetched
};

class Inbox {
 public:
  Inbox(const Node& node, unsigned id, std::uint32_t flags = UCP_AM_FLAG_WHOLE_MSG)
      : worker_(node.worker) {
    auto params = with_mask<ucp_am_handler_param_t>(
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
        UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG);
    params.id = id;
    params.flags = flags;
    params.cb = take;
    params.arg = this;
    must(ucp_worker_set_am_recv_handler(worker_, &params));
  }
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;

  // Waits for the next message.
  Arrival next() {
    progress_until("an active message", [&] { return !arrivals.empty(); });
    Arrival first = std::move(arrivals.front());
    arrivals.pop_front();
    return first;
  }

  // The same, and fetches the payload of a rendezvous.
  Arrival next_whole() {
    Arrival first = next();
    if (first.is_rendezvous()) {
      first.payload.resize(first.length);
      must(finish(
          ucp_am_recv_data_nbx(worker_, first.data, first.payload.data(), first.length, With())));
    }
    return first;
  }

  std::deque<Arrival> arrivals;
  // Runs inside the handler, and gives its result.
  std::function<ucs_status_t(Arrival&)> verdict = [](const Arrival& arrival) {
    return arrival.is_rendezvous() ? UCS_INPROGRESS : UCS_OK;
  };

 private:
  static ucs_status_t take(void* inbox, const void* header, std::size_t header_length, void* data,
                           std::size_t length, const ucp_am_recv_param_t* param) {
    Inbox& self = *static_cast<Inbox*>(inbox);
    const bool has_reply = (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0;
    Arrival& arrival = self.arrivals.emplace_back(Arrival{copy_of(header, header_length), data,
                                                          length, param->recv_attr,
                                                          has_reply ? param->reply_ep : nullptr});
    if (!arrival.is_rendezvous()) arrival.payload = copy_of(data, length);
    return self.verdict(arrival);
  }

  ucp_worker_h worker_;
};

inline ucs_status_ptr_t send_active(ucp_ep_h ep, unsigned id, std::span<const std::byte> header,
                                    std::span<const std::byte> payload, std::uint32_t flags = 0) {
  return ucp_am_send_nbx(ep, id, header.data(), header.size(), payload.data(), payload.size(),
                         With().flags(flags));
}

}  // namespace polyrail::test
