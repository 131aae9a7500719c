#include "simulation/workload.h"

#include <gtest/gtest.h>

#include <array>
#include <cstring>

#include "simulation/contents.h"

namespace polyrail::sim {

Stream::Stream(Network& network, Node& from, Node& to, std::size_t messages)
    : network_(network), from_(from), to_(to), destination_(from.add(to)), source_(to.add(from)) {
  for (std::size_t number = 0; number < messages; ++number) {
    // Few tags, so that only order tells most messages apart.
    messages_.push_back({.stream = this,
                         .number = number,
                         .tag = network.below(3),
                         .size = pick_size(network),
                         .out = {},
                         .in = {}});
  }
}

void Stream::post_some() {
  for (auto n = network_.below(4); n > 1 && sends_posted_ < total(); --n) {
    post_send(messages_[sends_posted_++]);
  }
  for (auto n = network_.below(4); n > 1 && receives_posted_ < total(); --n) {
    post_receive(messages_[receives_posted_++]);
  }
}

void Stream::post_send(Message& message) {
  const ConstBytes payload = contents(message.number, message.size);
  message.out.assign(payload.begin(), payload.end());
  const std::size_t cut = network_.below(message.size + 1);
  const std::array<Bytes, 2> parts{Bytes(message.out).first(cut), Bytes(message.out).subspan(cut)};
  const SendOptions options{.context = &message,
                            .data = message.number,
                            .has_data = true,
                            .level = static_cast<Level>(network_.below(3))};
  ASSERT_TRUE(from_.send(destination_, message.tag, parts, options));
}

void Stream::post_receive(Message& message) {
  message.in.resize(message.size);
  ASSERT_TRUE(to_.receive(source_, message.tag, message.in, {.context = &message}));
}

void Stream::on_completion(const Completion& completion) {
  Message& message = *static_cast<Message*>(completion.context);
  const bool send = completion.operation == Operation::send;
  ASSERT_STREQ(to_string(completion.status), "ok") << "message " << message.number;
  ASSERT_FALSE(std::exchange(send ? message.sent : message.received, true)) << "completed twice";
  ++(send ? sent_ : received_);
  if (!send) {
    ASSERT_EQ(completion.data, message.number) << "matched out of order";
    ASSERT_EQ(completion.bytes, message.size);
    ASSERT_TRUE(same(message.in, contents(message.number, message.size))) << "wrong bytes";
  }
  std::vector<std::byte>& buffer = send ? message.out : message.in;
  if (!buffer.empty()) std::memset(buffer.data(), std::to_integer<int>(reused), buffer.size());
}

void Stream::check_quiet() const {
  static const std::vector<std::byte> untouched(1 << 18, reused);
  for (const Message& message : messages_) {
    ASSERT_TRUE(!message.received || same(message.in, untouched))
        << "bytes of message " << message.number << " landed after its completion";
  }
}

void take_completions(Node& node) {
  for (const Completion& completion : std::exchange(node.completions, {})) {
    static_cast<Stream::Message*>(completion.context)->stream->on_completion(completion);
  }
}

}  // namespace polyrail::sim
