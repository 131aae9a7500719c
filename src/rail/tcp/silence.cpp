#include "rail/tcp/silence.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <optional>
#include <utility>

namespace polyrail::rail::tcp {
namespace {

using std::chrono::milliseconds;

constexpr int tcp_delack_max_us = 46;  // Linux 6.15
// A longer step may mean that this whole machine stood still, so it never suffices alone.
constexpr Duration longest_step = milliseconds(50);

// A kernel before 5.4 leaves the peer's window out, which then counts as open only while
// something is unacknowledged.
std::optional<tcp_info> info_of(int socket) noexcept {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return std::nullopt;
  if (size < offsetof(tcp_info, tcpi_snd_wnd) + sizeof info.tcpi_snd_wnd) {
    info.tcpi_snd_wnd = info.tcpi_unacked != 0 ? UINT32_MAX : 0;
  }
  return info;
}

// The count returns to 0 with an answer. One probe may simply be on its way.
bool ignores_probes(const tcp_info& info) noexcept { return info.tcpi_probes >= 2; }

}  // namespace

// A receiver that does not read holds its acknowledgements back for up to 200 ms, unless its kernel
// can be told not to. The peer's is taken to be like ours.
void SilenceMeter::prepare(int socket) noexcept {
  const int longest_delay = 20'000;
  if (setsockopt(socket, IPPROTO_TCP, tcp_delack_max_us, &longest_delay, sizeof longest_delay) !=
      0) {
    allowance_ = milliseconds(160);
  }
}

// What the peer sends proves nothing, as the loss may be one way: only progress of our own data
// does. A closed window is an answer too, and then only its probes can go unanswered. Data that
// a filter or a missing route keeps from leaving counts as waiting.
Health SilenceMeter::measure(int socket, Time now) noexcept {
  const std::optional<tcp_info> info = info_of(socket);
  if (!info) return {};
  const bool drained = info->tcpi_unacked == 0 && info->tcpi_notsent_bytes == 0;
  const bool open = info->tcpi_snd_wnd >= (info->tcpi_unacked != 0 ? 1 : info->tcpi_snd_mss);
  const bool waiting = (!drained && open) || ignores_probes(*info);
  const std::uint64_t progress = info->tcpi_bytes_acked + info->tcpi_delivered;
  const Time before = std::exchange(waiting_at_, waiting ? now : never);
  const bool stuck = std::exchange(progress_, progress) == progress && waiting && before != never;
  silence_ = stuck ? silence_ + std::min(now - before, longest_step) : Duration::zero();
  const std::uint32_t least = info->tcpi_min_rtt != UINT32_MAX ? info->tcpi_min_rtt : 0;
  return {.silence = std::max(silence_ - allowance_, std::min(silence_, Duration(1))),
          .round_trip = std::chrono::microseconds(info->tcpi_rtt),
          .least_round_trip = std::chrono::microseconds(least),
          .drained = drained};
}

bool is_unanswered(int socket) noexcept {
  const std::optional<tcp_info> info = info_of(socket);
  return info && (info->tcpi_retransmits != 0 || ignores_probes(*info));
}

}  // namespace polyrail::rail::tcp
