// Times a ping-pong or bursts between two processes, in one of the ways of calling a library.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <string_view>

#include "drivers/end.h"
#include "second_process.h"
#include "timing.h"

namespace polyrail::bench {

inline constexpr std::byte last_mark{'!'};

// Where the two processes meet. It is sequentially consistent, as no timed loop touches it.
class Meeting {
 public:
  Packed exchange(bool leads, const Packed& address) {
    Card& ours = cards_[leads ? 0 : 1];
    const Card& theirs = cards_[leads ? 1 : 0];
    if (address.size() > ours.bytes.size()) cli::fail("the address is too long");
    std::ranges::copy(address, ours.bytes.begin());
    ours.size = address.size();
    while (theirs.size == 0) {
    }
    return {theirs.bytes.begin(), theirs.bytes.begin() + theirs.size.load()};
  }

  // Keeps the end open and moving until the other side needs nothing more from it.
  void leave(MessageEnd auto& end) {
    ++left_;
    while (left_ < 2) end.progress();
  }

 private:
  struct Card {
    std::array<std::byte, 8192> bytes;
    std::atomic<std::size_t> size;
  };

  std::array<Card, 2> cards_;
  std::atomic<int> left_;
};

// The leader sends `window` messages and the follower answers with one, until the messages start
// with a mark. `take(end, buffer, count)` receives so many.
template <MessageEnd End, typename Take>
Count time_turns(const Job& job, bool shared, std::size_t window, const Take& take) {
  const std::size_t answer_size = window == 1 ? job.size : 1;
  auto& meeting = make_shared_with_child<Meeting>();

  cli::SecondProcess follower{[&](Descriptor /*socket*/) {
    cli::pin(job.second_cpus);
    Packed in(job.size, std::byte{1});
    Packed out(answer_size, std::byte{2});
    End end{shared};
    end.connect(meeting.exchange(false, end.address()));
    for (take(end, in, window); in[0] != last_mark; take(end, in, window)) end.send(out, data_tag);
    meeting.leave(end);
    return 0;
  }};

  cli::pin(job.first_cpus);
  Packed out(job.size, std::byte{3});
  Packed in(answer_size, std::byte{4});
  End end{shared};
  end.connect(meeting.exchange(true, end.address()));
  const auto send_window = [&] {
    for (std::size_t i = 0; i < window; ++i) end.send(out, data_tag);
  };
  const auto turn = [&] {
    send_window();
    take(end, in, 1);
  };
  turn();  // This one opens the connection, which could take all of the warm-up.
  Count count = time_round_trips(job, turn);
  if (window > 1) count.messages *= static_cast<double>(window) / 2;

  out[0] = last_mark;
  send_window();
  end.complete();
  meeting.leave(end);
  follower.join();
  return count;
}

// Both sides post a receive, send, and wait for both, as in a halo exchange.
template <MessageEnd End>
Count time_exchange(const Job& job) {
  auto& meeting = make_shared_with_child<Meeting>();
  const auto play = [&](bool leads, const auto& repeat) {
    cli::pin(leads ? job.first_cpus : job.second_cpus);
    Packed in(job.size, std::byte{1});
    Packed out(job.size, std::byte{2});
    End end{false};
    end.connect(meeting.exchange(leads, end.address()));
    const auto turn = [&] {
      end.receive(in, data_tag);
      end.send(out, data_tag);
      end.complete();
      return in[0] != last_mark;
    };
    turn();
    repeat(turn, out);
    meeting.leave(end);
  };
  cli::SecondProcess follower{[&](Descriptor /*socket*/) {
    play(false, [](const auto& turn, Packed& /*out*/) {
      while (turn()) {
      }
    });
    return 0;
  }};
  Count count;
  play(true, [&](const auto& turn, Packed& out) {
    count = time_round_trips(job, turn);
    out[0] = last_mark;
    turn();
  });
  follower.join();
  return count;
}

// A window of one is a ping-pong. In a longer one, the short answer does not count as a message.
template <MessageEnd End>
Count time_idiom(std::string_view idiom, std::size_t window, const Job& job) {
  const auto poll = [](End& end, Buffer buffer, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) end.receive(buffer, data_tag);
    end.complete();
  };
  if (idiom == "exchange") return time_exchange<End>(job);
  if (idiom == "poll" || idiom == "shared") {
    return time_turns<End>(job, idiom == "shared", window, poll);
  }
  if constexpr (FullEnd<End>) {
    const auto wait = [](End& end, Buffer buffer, std::size_t count) {
      for (std::size_t i = 0; i < count; ++i) end.wait(end.request(buffer, data_tag));
      end.complete();
    };
    const auto peek = [&poll](End& end, Buffer buffer, std::size_t count) {
      while (!end.peek(data_tag)) {
      }
      poll(end, buffer, count);
    };
    if (idiom == "wait") return time_turns<End>(job, false, window, wait);
    if (idiom == "peek") return time_turns<End>(job, false, window, peek);
  }
  cli::fail("this driver has no idiom '{}'", idiom);
}

}  // namespace polyrail::bench
