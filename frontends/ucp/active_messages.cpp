#include "active_messages.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>
#include <utility>

#include "ep.h"
#include "inflow.h"
#include "outflow.h"

namespace polyrail::ucp {
namespace {

constexpr std::size_t longest_head = most_header_bytes + most_inline_bytes;
constexpr std::size_t inbox_bytes = 4 * longest_head;
constexpr std::string_view receiving = "an active message is lost";

// Data that have arrived reach the caller's buffer as a message to ourselves, which serves every
// datatype and every kind of memory.
class Loopback final : public Outflow {
 public:
  Loopback(Request& request, ConstBytes data, Staging storage)
      : Outflow(request, Described(data)), storage_(std::move(storage)) {}

 private:
  const Staging storage_;
};

}  // namespace

ActiveMessages::Inbox::Inbox(ActiveMessages& messages) noexcept
    : Task([](Task& task, const Completion& completion) noexcept {
        auto& inbox = static_cast<Inbox&>(task);
        guarded(receiving, [&] {
          inbox.owner.on_inbox(inbox, completion);
          return UCS_OK;
        });
      }),
      owner(messages) {}

Payload ActiveMessages::Arrival::payload() const noexcept {
  Payload payload{};
  std::ranges::copy(front().first(std::min(front().size(), sizeof payload)),
                    reinterpret_cast<std::byte*>(&payload));
  return payload;
}

ActiveMessages::ActiveMessages(ucp_worker& worker, std::size_t alignment) noexcept
    : worker_(worker), alignment_(std::bit_ceil(alignment)), inboxes_{Inbox(*this), Inbox(*this)} {}

void ActiveMessages::set_handler(std::uint16_t id, const Handler& handler) {
  handlers_.resize(std::max<std::size_t>(handlers_.size(), id + 1U));
  handlers_[id] = handler;
  for (Inbox& inbox : inboxes_) {
    if (inbox.bytes == nullptr) post(inbox);
  }
}

void ActiveMessages::post(Inbox& inbox) {
  if (inbox.bytes.use_count() != 1) inbox.bytes = make_staging(inbox_bytes);
  worker_.receives.submit(inbox, [this, &inbox] {
    return worker_.endpoint.receive_many(
        any_peer, head_tag, {inbox.bytes.get(), inbox_bytes}, longest_head,
        {.context = static_cast<Task*>(&inbox), .memory = MemoryKind::host});
  });
}

// A head fails only with its sender, which the endpoint's error handler reports.
void ActiveMessages::on_inbox(Inbox& inbox, const Completion& completion) {
  if (completion.status != Status::ok) return;
  if (completion.operation == Operation::release) return post(inbox);
  const Head head = std::bit_cast<Head>(completion.data);
  if (head.header_bytes > completion.bytes)
    throw Error(Status::invalid_argument, "it is shorter than its header");
  const auto shared = inbox.bytes;
  arrive({.sender = completion.peer, .head = head, .bytes = {completion.buffer, completion.bytes}});
}

void ActiveMessages::arrive(const Arrival& arrival) {
  const std::uint32_t index = arrival.sender.index;
  if (!lines_.contains(index) && !must_fetch(arrival)) return deliver(arrival, std::nullopt);
  Waiting waiting{.arrival = arrival, .copy = {arrival.bytes.begin(), arrival.bytes.end()}};
  waiting.arrival.bytes = waiting.copy;
  const auto [line, is_new] = lines_.try_emplace(index, Line{.owner = *this, .peer_index = index});
  line->second.waiting.push_back(std::move(waiting));
  if (is_new) advance(line->second);
}

bool ActiveMessages::must_fetch(const Arrival& arrival) const noexcept {
  const Head& head = arrival.head;
  return head.has_payload && head.id < handlers_.size() &&
         (head.is_eager || handlers_[head.id].older_callback != nullptr);
}

// One message that cannot be delivered must not hold up those behind it.
void ActiveMessages::advance(Line& line) {
  for (; !line.waiting.empty(); line.waiting.pop_front()) {
    const ucs_status_t status = guarded(receiving, [&] {
      Waiting& first = line.waiting.front();
      if (!first.fetched && must_fetch(first.arrival)) {
        fetch(line);
        return UCS_INPROGRESS;
      }
      deliver(first.arrival, std::move(first.fetched));
      return UCS_OK;
    });
    if (status == UCS_INPROGRESS) return;
  }
  lines_.erase(line.peer_index);
}

void ActiveMessages::fetch(Line& line) {
  Waiting& first = line.waiting.front();
  const Payload payload = first.arrival.payload();
  first.fetched = make_room(payload.bytes);
  const ucp_am_recv_data_nbx_callback_t on_fetched = [](void*, ucs_status_t status, std::size_t,
                                                        void* user_data) {
    Line& waited = *static_cast<Line*>(user_data);
    if (status != UCS_OK) waited.waiting.pop_front();
    waited.owner.advance(waited);
  };
  Request& request = own_request();
  request.callback = reinterpret_cast<void (*)()>(on_fetched);
  request.user_data = &line;
  receive_payload(first.arrival.sender, payload, request, Described(first.fetched->data));
}

void ActiveMessages::deliver(const Arrival& arrival, std::optional<Held> held) {
  const Head& head = arrival.head;
  const Handler handler = head.id < handlers_.size() ? handlers_[head.id] : Handler{};
  const Bytes front = arrival.front();
  if (!held && head.has_payload) {
    held = make_room(0);
    held->sender = arrival.sender;
    held->payload = arrival.payload();
  } else if (!held && (handler.keeps_data ||
                       reinterpret_cast<std::uintptr_t>(front.data()) % alignment_ != 0)) {
    held = make_room(front.size());
    std::ranges::copy(front, held->data.begin());
  }
  if (!held) return static_cast<void>(call(handler, arrival, front, 0));

  const Bytes data(held->data.data(), held->payload ? held->payload->bytes : held->data.size());
  const auto flag = held->payload ? UCP_AM_RECV_ATTR_FLAG_RNDV : UCP_AM_RECV_ATTR_FLAG_DATA;
  const std::uint64_t serial = held->serial = ++worker_.serial;
  held_.emplace(data.data(), std::move(*held));
  if (call(handler, arrival, data, flag) == UCS_INPROGRESS) return;
  // The handler may have taken its data and made progress, so another message may have the address.
  const auto left = held_.find(data.data());
  if (left != held_.end() && left->second.serial == serial) drop(data.data());
}

ucs_status_t ActiveMessages::call(const Handler& handler, const Arrival& arrival, Bytes data,
                                  std::uint64_t flag) {
  const Head& head = arrival.head;
  ucp_ep* const reply = head.wants_reply ? &worker_.peers.leading_to(arrival.sender) : nullptr;
  if (handler.older_callback != nullptr) {
    return handler.older_callback(handler.argument, data.data(), data.size(), reply,
                                  flag != 0 ? UCP_CB_PARAM_FLAG_DATA : 0);
  }
  if (handler.callback == nullptr)
    return complain(UCS_OK, receiving, "no handler is set for id " + std::to_string(head.id));
  if (reply != nullptr) flag |= UCP_AM_RECV_ATTR_FIELD_REPLY_EP;
  const ucp_am_recv_param_t param{.recv_attr = flag, .reply_ep = reply};
  return handler.callback(handler.argument, arrival.header().data(), head.header_bytes, data.data(),
                          data.size(), &param);
}

// Even no data get an address of their own, since that names them.
ActiveMessages::Held ActiveMessages::make_room(std::size_t bytes) const {
  std::size_t room = std::min(bytes, Series::most_bytes) + alignment_;
  Staging storage = make_staging(room);
  void* start = storage.get();
  if (std::align(alignment_, bytes, start, room) == nullptr) throw std::bad_alloc();
  return {.storage = std::move(storage), .data = {static_cast<std::byte*>(start), bytes}};
}

ActiveMessages::Held ActiveMessages::take(void* data) {
  auto node = held_.extract(data);
  if (node.empty())
    throw Error(Status::invalid_argument, "no handler has kept these data, or they were taken");
  return std::move(node.mapped());
}

Request& ActiveMessages::own_request() {
  Request& request = worker_.requests.make({}, on_request_end, worker_, Kind::payload);
  request.holders = 0;
  return request;
}

void ActiveMessages::receive_payload(Peer sender, Payload payload, Request& request,
                                     const Described& described) {
  make_flow(request, [&] {
    (new Inflow(request, described))->start({.peer = sender, .tag = payload.tag()});
  });
}

void ActiveMessages::receive(void* data, Request& request, const Described& described) {
  Held held = take(data);
  if (!held.payload) {
    held.sender = worker_.endpoint.add_peer(worker_.endpoint.address());
    held.payload = {.bytes = held.data.size(), .serial = ++worker_.serial};
    Request& send = begin_request(worker_.peers.leading_to(held.sender), Kind::send, {});
    send.holders = 0;
    make_flow(send, [&] {
      (new Loopback(send, held.data, std::move(held.storage)))
          ->start(held.payload->tag(), Level::reusable);
    });
  }
  receive_payload(held.sender, *held.payload, request, described);
}

// A payload that nobody wants is still received, so that its send ends.
void ActiveMessages::drop(void* data) {
  const Held held = take(data);
  if (held.payload)
    receive_payload(held.sender, *held.payload, own_request(), Described(ConstBytes{}));
}

}  // namespace polyrail::ucp

using namespace polyrail;
using namespace polyrail::ucp;

ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t* param) {
  const Turn turn(*worker);
  return guarded(__func__, [&] {
    if (!has(*param, UCP_AM_HANDLER_PARAM_FIELD_ID) || !has(*param, UCP_AM_HANDLER_PARAM_FIELD_CB))
      throw Error(Status::invalid_argument, "the parameters must name an id and a callback");
    if (param->id > UINT16_MAX) throw Error(Status::invalid_argument, "the id is above 65,535");
    worker->active_messages->set_handler(
        static_cast<std::uint16_t>(param->id),
        {.callback = param->cb,
         .argument = has(*param, UCP_AM_HANDLER_PARAM_FIELD_ARG) ? param->arg : nullptr,
         .keeps_data = has(*param, UCP_AM_HANDLER_PARAM_FIELD_FLAGS) &&
                       (param->flags & UCP_AM_FLAG_PERSISTENT_DATA) != 0});
    return UCS_OK;
  });
}

ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, std::uint16_t id, ucp_am_callback_t cb,
                                       void* arg, std::uint32_t /*flags*/) {
  const Turn turn(*worker);
  return guarded(__func__, [&] {
    worker->active_messages->set_handler(id, {.older_callback = cb, .argument = arg});
    return UCS_OK;
  });
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void* data_desc, void* buffer,
                                      std::size_t count, const ucp_request_param_t* param) {
  if (has(*param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) return pointer_of(UCS_ERR_NO_RESOURCE);
  const Turn turn(*worker);
  return guarded(__func__, [&] {
    ucp::Request& request = worker->requests.make(*param, on_request_end, *worker, Kind::payload);
    make_flow(request, [&] {
      worker->active_messages->receive(data_desc, request, {buffer, count, *param});
    });
    return hand_out(request, *param);
  });
}

void ucp_am_data_release(ucp_worker_h worker, void* data) {
  const Turn turn(*worker);
  guarded(__func__, [&] {
    worker->active_messages->drop(data);
    return UCS_OK;
  });
}
