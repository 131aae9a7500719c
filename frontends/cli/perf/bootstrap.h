// The socket on which the two sides meet. It carries lines of "polyrail-perf/1 KIND TEXT":
//
//   client: request PLAN ADDRESS
//   server: accepted               at once
//   server: address ADDRESS        once its buffers are ready
//   either: failure REASON         at any time, and then it hangs up
//
// A run needs nothing more from it once started, and so outlives the link under it.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "descriptor.h"

namespace polyrail::cli {

class Bootstrap {
 public:
  static constexpr std::size_t max_line_bytes = std::size_t{64} << 10U;

  // `other` names the other side in messages: "the listener".
  Bootstrap(Descriptor socket, std::string other)
      : socket_(std::move(socket)), other_(std::move(other)) {}

  [[nodiscard]] const Descriptor& socket() const { return socket_; }
  [[nodiscard]] const std::string& other() const { return other_; }

  void send(std::string_view kind, std::string_view text = {});
  // Gives the text of the next line if it has arrived. Throws if it is of another kind, or never
  // will.
  std::optional<std::string> try_receive(std::string_view kind);
  std::string receive(std::string_view kind, std::chrono::seconds patience);

  // Tells the other side why we give up, if it still listens, and hangs up.
  void send_failure(std::string_view reason);
  // A connection that has timed out says nothing of the other side, and does not count.
  [[nodiscard]] bool hung_up(std::chrono::milliseconds patience = {});
  // After a hang-up: throws the reason that the other side gave, or that it gave none.
  [[noreturn]] void throw_departure();

 private:
  bool write_line(std::string_view kind, std::string_view text);

  Descriptor socket_;
  std::string other_;
  std::string input_;
  bool out_of_reach_ = false;
};

}  // namespace polyrail::cli
