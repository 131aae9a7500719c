// Receives one message, or a series of fragments, into a buffer of any datatype.
#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <optional>

#include "datatype.h"
#include "flow.h"
#include "fragments.h"

namespace polyrail::ucp {

// Which message a receive is for: a claimed one, or else the first that matches.
struct Source {
  Peer peer = any_peer;
  Tag tag{};
  std::uint64_t ignore = 0;
  Claim claim = Claim::none;
};

class Inflow : public Flow {
 public:
  Inflow(Request& request, const Described& described);  // throws Error

  void start(const Source& source) noexcept;
  // Goes on from a first fragment that is in the buffer already. The flow may be gone afterwards.
  void resume(const Completion& first) noexcept;

  [[nodiscard]] Task* matching_task() noexcept override;

 private:
  void on_piece(Piece& piece) override;
  ucs_status_t conclude() noexcept override;
  void take(const Completion& fragment, const std::byte* staged) noexcept;
  void ask_for_more();
  void receive(const Source& source, std::size_t offset, std::size_t room);
  void receive_packed(const Source& source, std::size_t room);
  static bool unpack_in_place(const Completion& fragment, ConstBytes payload) noexcept;
  void unpack(ConstBytes payload, std::size_t fragment_bytes) noexcept;

  Buffer buffer_;
  bool is_matched_ = false;
  std::optional<Series> series_;
  Peer sender_;
  std::size_t arrived_ = 0;
  // This runs ahead of `arrived_` while completions are on their way.
  std::size_t unpacked_bytes_ = 0;
  // A receive that cannot store its message still takes all of it, so that the send ends.
  ucs_status_t unpacked_ = UCS_OK;
};

}  // namespace polyrail::ucp
