// The drivers' loops on polyrail's public API.
#include <polyrail/polyrail.h>

#include <array>
#include <chrono>

#include "drivers/command.h"

namespace polyrail::bench {
namespace {

[[noreturn, gnu::cold]] void fail_with(Status status) {
  cli::fail("an operation failed: {}", to_string(status));
}

void check(Status status) {
  if (status != Status::ok) fail_with(status);
}

class PolyrailEnd {
 public:
  explicit PolyrailEnd(bool shared) : endpoint_(context_, {.shared = shared}) {}
  // The other end may have gone, so there is nothing to wait for.
  ~PolyrailEnd() { endpoint_.close(std::chrono::seconds{0}); }

  [[nodiscard]] Packed address() const {
    const Address address = endpoint_.address();
    return {address.bytes().begin(), address.bytes().end()};
  }
  void connect(const Packed& address) { peer_ = endpoint_.add_peer(Address::from_bytes(address)); }

  void send(Buffer buffer, std::uint64_t tag) {
    if (buffer.size() > max_inject_bytes) return send_and_report(buffer, tag);
    post([&] { return endpoint_.inject(peer_, tag, buffer, send_options_); });
  }
  void inject(Buffer buffer, std::uint64_t tag) {
    check(endpoint_.inject(peer_, tag, buffer, send_options_));
  }
  void send_and_report(Buffer buffer, std::uint64_t tag) {
    post([&] { return endpoint_.send(peer_, tag, buffer, send_options_).status; });
    ++pending_;
  }

  void receive(Buffer buffer, std::uint64_t tag) { note(request(buffer, tag)); }
  Request request(Buffer buffer, std::uint64_t tag) {
    return endpoint_.receive(peer_, tag, buffer, receive_options_);
  }
  void wait(Request request) { check(endpoint_.wait(request).status); }
  void leave_receive(Buffer buffer, std::uint64_t tag) {
    check(endpoint_.receive(any_peer, tag, buffer).status);
  }
  bool peek(std::uint64_t tag) { return static_cast<bool>(endpoint_.peek(peer_, tag)); }

  Packed expose(std::size_t size) {
    memory_ = context_.allocate(size);
    region_ = context_.expose(memory_.bytes(), Access::all);
    return region_.key();
  }
  void import(const Packed& key) { remote_ = endpoint_.import(peer_, key); }
  void write(Buffer buffer) { note(endpoint_.write(buffer, remote_, 0, transfer_options_)); }
  void write_silently(Buffer buffer) { check(endpoint_.write(buffer, remote_, 0, silent_).status); }
  void read(Buffer buffer) { note(endpoint_.read(buffer, remote_, 0, transfer_options_)); }
  void fetch_add(Buffer previous) {
    add_one_.previous = previous;
    note(endpoint_.atomic(remote_, 0, add_one_, transfer_options_));
  }

  [[nodiscard]] std::size_t pending() const { return pending_; }
  void progress() {
    const Batch batch = endpoint_.poll(completions_);
    for (const Completion& completion : batch) check(completion.status);
    pending_ -= batch.size();
  }
  void complete() {
    while (pending_ != 0) progress();
  }

 private:
  static constexpr std::array<std::uint64_t, 1> one{1};

  void post(const auto& call) {
    for (Status status = call(); status != Status::ok; status = call()) {
      if (status != Status::busy) fail_with(status);
      progress();
    }
  }
  void note(Request request) {
    check(request.status);
    ++pending_;
  }

  Context context_;
  Memory memory_;
  Region region_;
  Endpoint endpoint_;
  Peer peer_;
  Remote remote_;
  std::size_t pending_ = 0;
  // The options are made once, as UCX's parameters are.
  SendOptions send_options_;
  ReceiveOptions receive_options_;
  TransferOptions transfer_options_;
  TransferOptions silent_{.silent = true};
  Atomic add_one_{.operands = std::as_bytes(std::span{one})};
  std::array<Completion, completion_batch> completions_;
};

}  // namespace
}  // namespace polyrail::bench

int main(int argc, char** argv) {
  return polyrail::bench::run_driver<polyrail::bench::PolyrailEnd>(argc, argv);
}
