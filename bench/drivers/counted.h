// Moves small messages between two ends in one thread, for callgrind to count the instructions.
// comparison/instructions.py finds the functions of namespace `counted` by their names.
#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "drivers/end.h"
#include "fail.h"

// GCC would otherwise merge or clone these functions, under other names.
#if __has_cpp_attribute(gnu::noipa)
#define POLYRAIL_KEEP_APART [[gnu::noipa]]
#else
#define POLYRAIL_KEEP_APART [[gnu::noinline]]
#endif

namespace polyrail::bench {
namespace counted {

// Each call counts towards the column of its name. The closures fit in two registers.
template <typename Call>
POLYRAIL_KEEP_APART auto send(Call call) {
  return call();
}
template <typename Call>
POLYRAIL_KEEP_APART auto post(Call call) {
  return call();
}
template <typename Call>
POLYRAIL_KEEP_APART auto complete(Call call) {
  return call();
}

// Callgrind clears its counts on the way in, and writes them on the way out.
POLYRAIL_KEEP_APART inline void rounds(std::size_t count, const std::function<void()>& round) {
  for (std::size_t i = 0; i < count; ++i) round();
}

}  // namespace counted

template <FullEnd End>
class CountedPair {
 public:
  CountedPair(std::string_view scenario, std::size_t size)
      : out_(size),
        in_(size),
        spare_(size),
        sender_(scenario == "shared"),
        receiver_(scenario == "shared") {
    sender_.connect(receiver_.address());
    receiver_.connect(sender_.address());
    const std::map<std::string_view, void (CountedPair::*)()> rounds{
        {"poll", &CountedPair::poll},
        {"shared", &CountedPair::poll},
        {"standing", &CountedPair::poll},
        {"stray", &CountedPair::poll},
        {"wait", &CountedPair::wait},
        {"unexpected", &CountedPair::unexpected},
        {"own-send", &CountedPair::own_send},
        {"write", &CountedPair::write},
        {"silent-write", &CountedPair::silent_write},
        {"read", &CountedPair::read},
        {"atomic", &CountedPair::atomic}};
    if (!rounds.contains(scenario)) cli::fail("there is no scenario '{}'", scenario);
    round_ = rounds.at(scenario);

    greet(sender_, receiver_);
    greet(receiver_, sender_);
    if (scenario == "standing") receiver_.leave_receive(spare_, other_tag);
    if (scenario == "stray") sender_.send(out_, other_tag);
    if (scenario.ends_with("write") || scenario == "read" || scenario == "atomic") {
      sender_.import(receiver_.expose(size));
      sender_.write(out_);
      settle();
    }
  }

  void count(std::size_t count) {
    const auto round = [this] { (this->*round_)(); };
    for (std::size_t i = 0; i < count / 4; ++i) round();
    counted::rounds(count, round);
  }

 private:
  static constexpr std::uint64_t other_tag = data_tag + 1;

  // Polls both ends until neither has anything pending. Only the two together make progress.
  void settle() {
    while (sender_.pending() + receiver_.pending() != 0) {
      sender_.progress();
      receiver_.progress();
    }
  }

  void greet(End& from, End& to) {
    to.receive(in_, data_tag);
    from.send_and_report(out_, data_tag);
    settle();
  }

  void send() {
    sender_.progress();  // The sender takes back its credit here, outside the count.
    counted::send([this] { sender_.inject(out_, data_tag); });
  }
  void post() {
    counted::post([this] { receiver_.receive(in_, data_tag); });
  }
  static void complete(End& end) {
    counted::complete([&end] { end.complete(); });
  }

  void poll() {
    post();
    send();
    complete(receiver_);
  }

  void wait() {
    const auto request = counted::post([this] { return receiver_.request(in_, data_tag); });
    send();
    counted::complete([this, &request] { receiver_.wait(request); });
  }

  void unexpected() {
    send();
    counted::complete([this] { receiver_.progress(); });
    post();
    complete(receiver_);
  }

  // The receiver takes the completion of a send of its own along with the message.
  void own_send() {
    sender_.receive(spare_, other_tag);
    receiver_.send_and_report(out_, other_tag);
    poll();
  }

  // One-sided operations complete a window at a time, as they do in `polyrail perf`. On some CPUs
  // UCX has the target answer a short read, so that is polled too, outside the count.
  void complete_window() {
    if (sender_.pending() != completion_batch) return;
    while (sender_.pending() != 0) {
      receiver_.progress();
      counted::complete([this] { sender_.progress(); });
    }
  }

  void write() {
    counted::send([this] { sender_.write(out_); });
    complete_window();
  }

  void silent_write() {
    counted::send([this] { sender_.write_silently(out_); });
  }

  void read() {
    counted::send([this] { sender_.read(in_); });
    complete_window();
  }

  void atomic() {
    counted::send([this] { sender_.fetch_add(in_); });
    complete_window();
  }

  Packed out_;
  Packed in_;
  Packed spare_;
  End sender_;
  End receiver_;
  void (CountedPair::*round_)() = nullptr;
};

}  // namespace polyrail::bench
