// Sends a buffer of any datatype, as one message or as a series of fragments.
#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <optional>

#include "datatype.h"
#include "flow.h"
#include "fragments.h"

namespace polyrail::ucp {

class Outflow : public Flow {
 public:
  Outflow(Request& request, const Described& described);  // throws Error

  // The flow may be gone afterwards.
  void start(Tag tag, Level level) noexcept;
  [[nodiscard]] bool has_unposted() const noexcept override { return is_unposted_; }

 protected:
  void on_piece(Piece& piece) override;
  ucs_status_t conclude() noexcept override;
  // Packs at least one byte, if there is room for any, or fails the flow.
  std::size_t pack(std::size_t offset, Bytes into) noexcept;

  Buffer buffer_;

 private:
  void pump();
  void send_direct();
  // Gives the most that the next packed fragment may hold.
  [[nodiscard]] std::size_t packing_room() const noexcept;
  // Packs a fragment straight into the link's buffer. False if it has to be staged.
  bool send_in_place() noexcept;
  void send_packed();
  // Fails the receive that waits, or will wait, under this tag.
  void give_up(Tag tag) noexcept;
  // Gives the tag and the options of the next fragment.
  std::pair<Tag, SendOptions> describe_fragment(std::size_t bytes) noexcept;
  void count_fragment(std::size_t bytes) noexcept;
  // Does both.
  std::pair<Tag, SendOptions> next_fragment(std::size_t bytes) noexcept;

  const Peer peer_;
  Tag tag_;
  Level level_ = Level::reusable;
  std::optional<Series> series_;
  std::size_t sent_ = 0;
  std::size_t fragments_ = 0;
  bool is_unposted_ = false;
};

}  // namespace polyrail::ucp
