// The state of the stream layer. Only that layer writes it.
#pragma once

#include <array>
#include <list>
#include <optional>
#include <queue>
#include <unordered_map>
#include <vector>

#include "engine/stream/credits.h"
#include "engine/stream/rate_estimator.h"
#include "engine/stream/retention.h"
#include "rail/rail.h"

namespace polyrail::engine {

// A control frame that waits for its turn.
struct Control {
  wire::Type type{};
  std::uint8_t length = 0;
  std::array<std::byte, sizeof(wire::Share) + sizeof(wire::RailKey)> body{};
  std::vector<std::byte> long_body{};  // instead of `body`
  std::size_t sent = 0;                // of that
};

struct EarlyFrame {
  std::vector<std::byte> bytes;
  rail::Traffic* traffic = nullptr;
};

struct StreamLink {
  RateEstimator estimator;
  // The sequence number at which the link ceased to be primary.
  std::optional<std::uint32_t> frames_until;
  std::size_t unprobed = 0;             // bytes of frames since the last probe
  std::vector<wire::Chunk> chunk_acks;  // those that we owe
};

struct StreamChannel {
  // Every message touches these.
  rail::Rings* rings = nullptr;      // the primary's, if it has any
  rail::Traffic* traffic = nullptr;  // the primary's
  std::size_t eager_limit = 0;
  std::uint32_t next_out = 0;
  std::uint32_t next_in = 0;
  SendCredit send_credit;
  ReceiveCredit receive_credit;
  Retention retention;

  rail::Link* primary = nullptr;  // carries the numbered frames; null while no link is up
  bool lossless = false;          // the primary is
  bool retains = false;           // there is a primary, and it is not lossless
  bool needs_watch = false;       // the next numbered frame has to call watch_frame()

  // The channel has had several links or a slow one, and asks for chunk acks.
  bool striping = false;
  bool ack_due = false;
  bool chunk_acks_due = false;
  std::size_t unacked_bytes = 0;
  std::size_t unacked_limit = 0;  // so many may wait for `ack_at`; 0 while that is never
  Time ack_at = never;

  std::queue<Control, std::list<Control>> control;
  std::size_t control_bytes = 0;         // in their long bodies
  std::size_t queued_notifications = 0;  // among them

  std::unordered_map<std::uint32_t, EarlyFrame> early;  // by sequence number
  std::size_t early_bytes = 0;
  // These chunks go again, before any new ones.
  std::queue<InflightChunk, std::list<InflightChunk>> redo;
  std::size_t lone_limit = 0;  // A message with little before it may be eager up to this length.
};

struct StreamEngine {
  ByteQueue scratch;    // an unnumbered frame is made in its room
  Time timing_until{};  // until then, links are being timed, and each pass should read the clock
};

}  // namespace polyrail::engine
