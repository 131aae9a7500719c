// What the libfabric provider adds to a message. One thread drives both ends of a shared-memory
// link, so that no cache miss hides it, by turns through the native API and through libfabric.
#include <fmt/core.h>
#include <polyrail/polyrail.h>
#include <rdma/fi_tagged.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "fabric_endpoint.h"
#include "program.h"

namespace polyrail::bench {
namespace {

constexpr std::size_t most_at_once = 64;
constexpr std::size_t messages_per_round = std::size_t{1} << 16U;
constexpr int rounds = 51;
constexpr std::uint64_t tag = 7;

void check(bool succeeded, const char* what) {
  if (!succeeded) throw std::runtime_error(fmt::format("{} failed", what));
}

// Both kinds of end make the calls that Open MPI makes: a directed receive, and a send with data.
class NativeEnd {
 public:
  explicit NativeEnd(bool threaded) : endpoint_(context_, {.shared = threaded}) {}

  void meet(const NativeEnd& other) { peer_ = endpoint_.add_peer(other.endpoint_.address()); }
  bool receive() { return static_cast<bool>(endpoint_.receive(peer_, tag, payload_)); }
  bool inject() { return endpoint_.inject(peer_, tag, payload_, {.has_data = true}) == Status::ok; }
  bool send() {
    return static_cast<bool>(endpoint_.send(peer_, tag, payload_, {.has_data = true}));
  }
  std::size_t poll() { return endpoint_.poll(completions_).size(); }

 private:
  Context context_;
  Endpoint endpoint_;
  Peer peer_;
  std::array<std::byte, 8> payload_{};
  std::array<Completion, most_at_once> completions_;
};

class ProviderEnd {
 public:
  explicit ProviderEnd(bool threaded) : fabric_("polyrail", threaded) {}

  void meet(const ProviderEnd& other) { peer_ = fabric_.insert(other.fabric_.name()); }
  bool receive() { return fi_trecv(endpoint_, &payload_, 8, nullptr, peer_, tag, 0, this) == 0; }
  bool inject() { return fi_tinjectdata(endpoint_, &payload_, 8, 0, peer_, tag) == 0; }
  bool send() { return fi_tsenddata(endpoint_, &payload_, 8, nullptr, 0, peer_, tag, this) == 0; }
  std::size_t poll() {
    const ssize_t count = fi_cq_read(queue_, entries_.data(), entries_.size());
    check(count > 0 || count == -FI_EAGAIN, "a message");
    return std::max<ssize_t>(count, 0);
  }

 private:
  FabricEndpoint fabric_;
  fid_ep* endpoint_ = fabric_.endpoint();
  fid_cq* queue_ = fabric_.queue();
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  std::uint64_t payload_ = 0;
  std::array<fi_cq_tagged_entry, most_at_once> entries_{};
};

struct Case {
  bool injected = false;
  std::size_t window = 1;
  bool threaded = false;
};

template <typename End>
class Pair {
 public:
  explicit Pair(Case timed) : case_(timed), one_(timed.threaded), other_(timed.threaded) {
    one_.meet(other_);
    other_.meet(one_);
    nanoseconds_per_message();
  }

  // All that both ends do for it.
  double nanoseconds_per_message() {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t done = 0; done < messages_per_round; done += 2 * case_.window) {
      move_window(one_, other_);
      move_window(other_, one_);
    }
    const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
    return taken.count() / messages_per_round;
  }

 private:
  void move_window(End& from, End& to) {
    for (std::size_t i = 0; i < case_.window; ++i) check(to.receive(), "a receive");
    for (std::size_t i = 0; i < case_.window; ++i) {
      check(case_.injected ? from.inject() : from.send(), "a send");
    }
    const std::size_t completions = case_.window * (case_.injected ? 1 : 2);
    for (std::size_t done = to.poll(); done < completions;) {
      done += from.poll();
      if (done < completions) done += to.poll();
    }
  }

  Case case_;
  End one_;
  End other_;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void measure(Case timed) {
  Pair<NativeEnd> native(timed);
  Pair<ProviderEnd> provider(timed);
  std::vector<double> natives;
  std::vector<double> added;
  for (int round = 0; round < rounds; ++round) {
    natives.push_back(native.nanoseconds_per_message());
    added.push_back(provider.nanoseconds_per_message() - natives.back());
  }
  fmt::print("{:8}{:8}{:9}{:9.1f}{:+14.1f}\n", timed.injected ? "inject" : "send", timed.window,
             timed.threaded ? "   shared" : "", median(natives), median(added));
}

void run() {
  setenv("POLYRAIL_RAILS", "shm", 1);
  fmt::print("call      window  threads   native  provider, ns\n");
  for (const bool threaded : {false, true}) {
    for (const bool injected : {true, false}) {
      for (const std::size_t window : {std::size_t{1}, most_at_once}) {
        measure({.injected = injected, .window = window, .threaded = threaded});
      }
    }
  }
}

}  // namespace
}  // namespace polyrail::bench

int main() { return polyrail::bench::run_program("provider", polyrail::bench::run); }
