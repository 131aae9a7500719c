#include "simulation/stream.h"

#include <array>

#include "simulation/check.h"
#include "simulation/contents.h"

namespace polyrail::sim {

Stream::Stream(Network& network, const Party& from, const Party& to, std::uint64_t name,
               std::size_t messages)
    : Flow(network, from, to),
      destination_(from.node->add(*to.node)),
      source_(to.node->add(*from.node)),
      ignore_(network.one_of({0, 3})),
      messages_(messages),
      receives_lag_(network.one_in(3) ? network.below(messages) : 0) {
  for (std::size_t number = 0; number < messages; ++number) {
    Message& message = messages_[number];
    message.expendable = network.one_in(4);
    // Few tags, so that only order tells most messages apart.
    message.tag = (name << 32U) + (message.expendable ? 4 * (number + 1) : network.below(3));
    message.size = pick_size(network);
    message.level = static_cast<Level>(network.below(3));
    message.send.ticket = {.flow = this, .number = 2 * number};
    message.receive.ticket = {.flow = this, .number = (2 * number) + 1};
  }
}

bool Stream::post_some() {
  const auto may_send = [&] { return from_.may_post() && sends_posted_ < messages_.size(); };
  const auto may_receive = [&] { return to_.may_post() && receives_posted_ < messages_.size(); };
  for (auto n = network_.below(8); n != 0 && may_send(); --n) post_send(messages_[sends_posted_++]);
  if (may_send() && sends_posted_ < receives_lag_) return true;
  for (auto n = network_.below(8); n != 0 && may_receive(); --n) {
    Message& message = messages_[receives_posted_++];
    if (!message.expendable || message.send.status != Status::cancelled) post_receive(message);
  }
  return may_send() || may_receive();
}

void Stream::note_posted(Half& half, const Party& party, Request request) {
  half.request = request;
  half.open = request.status == Status::ok;
  half.status = half.open ? Status::busy : request.status;
  check(half.open || excuses(party, request.status), "message {} was refused with {}",
        half.ticket.number / 2, to_string(request.status));
  if (!half.open) reuse(half.buffer);
}

void Stream::post_send(Message& message) {
  Half& send = message.send;
  const std::size_t number = send.ticket.number / 2;
  const ConstBytes payload = contents(number, message.size);
  send.buffer.assign(payload.begin(), payload.end());
  const std::size_t cut = network_.below(message.size + 1);
  const std::array parts{Bytes(send.buffer).first(cut), Bytes(send.buffer).subspan(cut)};
  const SendOptions options{.context = &send.ticket,
                            .data = number,
                            .has_data = true,
                            .level = message.level,
                            .more = network_.one_in(4),
                            .priority = static_cast<Priority>(network_.below(3))};
  note_posted(send, from_, from_.node->send(destination_, message.tag, parts, options));
}

void Stream::post_receive(Message& message) {
  Half& receive = message.receive;
  receive.buffer.resize(message.size);
  const ReceiveOptions options{.context = &receive.ticket, .ignore = ignore_};
  note_posted(receive, to_, to_.node->receive(source_, message.tag, receive.buffer, options));
}

void Stream::meddle() {
  if (sends_posted_ == 0) return;
  Message& message = messages_[pick_recent(sends_posted_)];
  if (!message.expendable) return;
  if (network_.one_in(2)) {
    if (!message.send.open || !from_.may_post()) return;
    message.send.cancelled |=
        cancel(*from_.node, message.send.request, network_.one_in(2)) == Status::ok;
  } else if (message.receive.open && to_.may_post()) {
    // One that was not matched yet is posted again, and must cost nothing.
    if (cancel(*to_.node, message.receive.request, false) == Status::ok) return;
    message.receive.cancelled |= cancel(*to_.node, message.receive.request, true) == Status::ok;
  }
}

void Stream::on_completion(const Completion& completion, std::size_t number) {
  Message& message = messages_[number / 2];
  const bool sent = number % 2 == 0;
  Half& half = sent ? message.send : message.receive;
  check(half.open && half.unfenced == (completion.operation == Operation::quiet),
        "message {} completed twice", number / 2);
  if (completion.status == Status::unfenced) {
    check(half.cancelled || excuses(sent ? from_ : to_, Status::unfenced),
          "message {} is unfenced for no reason", number / 2);
    half.unfenced = true;
    return;
  }
  half.open = false;
  half.status = half.unfenced ? Status::unfenced : completion.status;
  if (sent) {
    on_sent(message, half.status);
  } else {
    on_received(message, completion);
  }
}

void Stream::on_sent(Message& message, Status status) {
  const std::size_t number = message.send.ticket.number / 2;
  const bool ours = status == Status::cancelled || status == Status::unfenced;
  // A sender that closes waits only so long for a match. The message still has to arrive.
  const bool left_unmatched = status == Status::cancelled && !message.send.cancelled &&
                              message.level == Level::matched &&
                              from_.fate == Party::Fate::closed && !from_.withdrew;
  if (left_unmatched) message.send.status = status = Status::ok;
  check(status == Status::ok || excuses(from_, status) || (ours && message.send.cancelled) ||
            (status == Status::withdrawn && message.receive.cancelled),
        "the send of message {} ended with {}", number, to_string(status));
  check(status != Status::ok || message.level != Level::matched || number < receives_posted_ ||
            !from_.well() || !to_.well(),
        "message {} counts as matched before it has a receive", number);
  // Freed as well, for the address sanitizer to see a link that reads on.
  reuse(message.send.buffer);
  message.send.buffer = std::vector<std::byte>();
  if (status == Status::cancelled && message.expendable && message.receive.open && to_.may_post()) {
    cancel(*to_.node, message.receive.request, true);
  }
}

void Stream::on_received(Message& message, const Completion& completion) {
  const Status status = completion.status;
  const bool called_off = message.send.cancelled || message.receive.cancelled;
  if (status == Status::ok || status == Status::truncated) {
    on_arrival(message, completion);
  } else if (status == Status::cancelled && message.expendable && to_.may_post()) {
    if (!message.receive.cancelled && message.send.status != Status::cancelled) {
      post_receive(message);
      return;
    }
  } else {
    check(excuses(to_, status) || (status == Status::withdrawn && called_off),
          "the receive of message {} ended with {}", message.receive.ticket.number / 2,
          to_string(status));
  }
  reuse(message.receive.buffer);
}

void Stream::on_arrival(const Message& message, const Completion& completion) {
  const std::size_t wanted = message.receive.ticket.number / 2;
  // Removing a peer withdraws messages, and later ones take their receives.
  check(completion.data == wanted || from_.withdrew, "message {} matched the receive of message {}",
        completion.data, wanted);
  Message& got = messages_.at(completion.data);
  check(!std::exchange(got.arrived, true), "message {} arrived twice", completion.data);
  check(completion.message_bytes == got.size && completion.tag == got.tag &&
            completion.bytes == std::min(got.size, message.size) &&
            same(contents(completion.data, completion.bytes), message.receive.buffer),
        "message {} has wrong bytes", completion.data);
}

const char* Stream::awaited() const {
  if (from_.may_post() && sends_posted_ < messages_.size()) return "its turn";
  if (to_.may_post() && receives_posted_ < messages_.size()) return "its turn";
  for (const Message& message : messages_) {
    if (message.send.open && from_.node != nullptr) return "a send";
    if (message.receive.open && to_.node != nullptr) return "a receive";
  }
  return nullptr;
}

void Stream::check_afterwards() const {
  const bool must_arrive = to_.well() && from_.fate != Party::Fate::crashed;
  for (std::size_t number = 0; number < messages_.size(); ++number) {
    const Message& message = messages_[number];
    check(message.receive.open || untouched(message.receive.buffer),
          "bytes of message {} landed after its completion", number);
    check(message.arrived || message.send.status != Status::ok || !must_arrive ||
              message.receive.cancelled,
          "message {} was sent, and never arrived", number);
    check(!message.arrived || message.send.status != Status::cancelled || from_.withdrew,
          "message {} was cancelled, and arrived", number);
  }
}

}  // namespace polyrail::sim
