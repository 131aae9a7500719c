// One TCP connection: when to write, when to read, and how it ends.
#pragma once

#include "os/poller.h"
#include "rail/link_store.h"
#include "rail/services.h"
#include "rail/tcp/devices.h"
#include "rail/tcp/inbox.h"
#include "rail/tcp/outbox.h"
#include "rail/tcp/pacer.h"
#include "rail/tcp/silence.h"
#include "rail/tcp/sockets.h"
#include "rail/tcp/witness.h"

namespace polyrail::rail::tcp {

// The longest frame fits one of the kernel's segments of 64 KiB.
inline constexpr Traits link_traits{
    .max_frame = (std::size_t{63} << 10U) + wire::max_eager_overhead,
    .max_chunk = std::size_t{1} << 20U,
    .max_push = 1'000'000};  // A whole MiB measures slower pushed than pulled.

class TcpLink;
struct Holding;  // links with frames that wait for a flush

// What the links of one rail have in common.
struct Commons {
  const Services& services;
  LinkStore<TcpLink> links;
  List<TcpLink, Holding> holding{};
  std::uint64_t polls = 0;
  // A hot link is read without asking epoll first, which saves a system call for each message.
  int hot_links = 0;
  // Of late, some link that is not hot had traffic, or some socket was full.
  bool needs_epoll = false;
  // Somebody may be sleeping on the poller.
  bool armed = false;
};

class TcpLink final : public Link,
                      public Hook<Active>,
                      public Hook<Retired>,
                      public Hook<Holding>,
                      os::Watcher {
 public:
  explicit TcpLink(Commons& commons);
  ~TcpLink() override { close_socket(); }

  void dial(const wire::Ip& to, std::uint16_t port, const Origin& from);
  void adopt(os::Fd socket);
  // Follows dial() or adopt(). `intended` stands for a socket that has no address, or one that is
  // new to us.
  void find_device(const Devices& devices, const Device& intended);

  Sent send(ConstBytes frame, bool more) override;
  bool send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts, std::uint64_t owner,
                  const Pins& pins) override;
  void withdraw(std::uint64_t owner) noexcept override;
  [[nodiscard]] Health health(Time now, bool in_doubt) override;
  Link* identify(const wire::AddressInfo& peer, std::uint32_t lane, bool dial_back) override;
  void close() noexcept override;

  bool poll(Sink& sink);
  void flush() noexcept;
  // Tells the sink if its carrier has changed.
  void check_carrier(Sink& sink);
  // Called at intervals. A hot link that was silent for one goes back to epoll.
  void cool_if_idle() noexcept;
  // Puts the socket in the poller, unless it is there.
  void watch() noexcept;

 private:
  void on_ready(std::uint32_t events) noexcept override;

  void start(const wire::Ip& far_ip);
  void keep_to_interface() noexcept;
  bool finish_connecting(Sink& sink);
  bool receive(Sink& sink);
  bool read_socket(Sink& sink);
  void note_traffic() noexcept;
  void warm() noexcept;
  void end(Sink& sink, int error);
  void stop_writing(int error) noexcept;
  void lose(Sink& sink, Loss loss, std::string_view why);
  void cool() noexcept;
  void close_socket() noexcept;

  Commons& commons_;
  os::Fd socket_;
  Inbox inbox_;
  Outbox outbox_;
  bool connecting_ = false;
  bool closed_ = false;
  // Events are edges: each of these holds until the socket answers EAGAIN.
  bool readable_ = false;
  bool writable_ = false;
  bool unparsed_ = false;  // the inbox may hold a whole frame
  bool hot_ = false;
  bool used_ = false;  // since cool_if_idle()
  bool watched_ = false;
  int streak_ = 0;  // reads of a hot link since it last had to be watched
  int error_ = 0;   // of connecting or writing
  std::uint64_t wrote_in_poll_ = UINT64_MAX;
  Time wrote_at_{};
  wire::Ip far_ip_;
  const Device* device_ = nullptr;
  bool crosses_device_ = false;  // else its far end is an address of this host
  bool lost_carrier_ = false;
  bool had_carrier_ = true;
  bool read_lately_ = false;   // since health()
  std::uint64_t faulted_ = 0;  // the owner of memory that could not be sent, until the sink knows
  Pacer pacer_{link_traits.max_chunk};
  SilenceMeter meter_;
  std::unique_ptr<Witness> witness_;
};

}  // namespace polyrail::rail::tcp
