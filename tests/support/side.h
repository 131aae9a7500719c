// One side of a conversation: an endpoint, its peer, and the line to that peer's process.
#pragma once

#include <polyrail/polyrail.h>

#include <functional>
#include <iosfwd>
#include <memory>
#include <string_view>

#include "support/pattern.h"
#include "support/process.h"

namespace polyrail {
void PrintTo(Status status, std::ostream* out);
void PrintTo(Peer peer, std::ostream* out);
}  // namespace polyrail

namespace polyrail::test {

// Sizes well to either side of any limit for eager messages.
inline constexpr std::size_t small = 100;
inline constexpr std::size_t large = (2 * mib) + 13;
// More than a ring, or a pair of socket buffers, can hold.
inline constexpr std::size_t huge = 48 * mib;

// Every wait here throws after `patience`.
class Side {
 public:
  // Opens an endpoint, swaps addresses over the line, and adds the peer.
  Side(const Config& config, Line& to_peer, const EndpointOptions& options = {});
  // The same for a further peer of an endpoint that is open.
  Side(std::shared_ptr<Endpoint> open, Line& to_peer);
  [[nodiscard]] Side beside(Line& to_peer) const { return {owner_, to_peer}; }

  Completion finish(Request request);
  Status outcome(Request request) { return finish(request).status; }
  // Whether the request is still open after `time`.
  bool pending(Request request, std::chrono::nanoseconds time = a_while);
  // The oldest completion of any request.
  Completion next();
  // Whether no completion comes for a while.
  bool idle();
  // Peeks until a message from the peer is there.
  Message arrival(Tag tag, const PeekOptions& options = {});
  // Returns the peer's status once it has failed.
  Status failure();

  // Move the tag's pattern, wait for the completion, and expect that all went well.
  void send(std::uint64_t tag, std::size_t size, const SendOptions& options = {});
  void receive(std::uint64_t tag, std::size_t size);
  // The same for `count` such messages, with many receives posted at a time.
  void receive_all(std::uint64_t tag, std::size_t size, std::size_t count);
  // Both sides call it. Afterwards the link is up, and what was sent before has arrived.
  void greet();
  // Both sides call it. It makes no call on the endpoint.
  void meet() const { line.meet(); }
  // The thread sanitizer cannot see that we are ordered with the service thread's copies by way of
  // another process. This orders the two where it can see.
  void meet_the_service_thread() const;

  // All zero for a rail that the endpoint does not have.
  [[nodiscard]] RailTraffic traffic(std::string_view rail) const;
  // Over all rails.
  [[nodiscard]] std::uint64_t links() const;

 private:
  std::shared_ptr<Endpoint> owner_;

 public:
  Endpoint& endpoint;
  Line& line;
  Address peer_address;
  Peer peer;
  Child* other = nullptr;  // the peer's process, where it is our child
};

using Script = std::function<void(Side&)>;

// Runs `script` in a child, whose endpoint stays open until the parent hangs up.
Child spawn(const Config& config, const Script& script);

// Runs `first` in this process and `second` in a child. Neither starts until both sides have added
// the other, since adding a peer that has come and gone starts afresh. Neither closes until both
// have finished.
void converse(const Config& config, const Script& first, const Script& second);

// Sends our address and returns the other end's.
Address swap_addresses(const Endpoint& endpoint, const Line& line);

// The status of the Error that `call` throws, or ok.
Status thrown_by(const std::function<void()>& call);

}  // namespace polyrail::test
