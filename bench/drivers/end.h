// What a library gives the drivers' loops: one end of a connection, made from `bool shared`.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace polyrail::bench {

using Buffer = std::span<std::byte>;
// An address or a key.
using Packed = std::vector<std::byte>;

inline constexpr std::uint64_t data_tag = 7;
// The most completions that an end takes in one call.
inline constexpr std::size_t completion_batch = 64;

template <typename End>
concept MessageEnd = requires(End end, Packed address, Buffer buffer, std::uint64_t tag) {
  { end.address() } -> std::same_as<Packed>;
  end.connect(address);
  // Sends in the cheapest way, which for a small message gives no completion.
  end.send(buffer, tag);
  end.receive(buffer, tag);
  // Polls once.
  end.progress();
  // Polls until all that was posted has completed.
  end.complete();
};

template <typename End>
concept FullEnd = MessageEnd<End> && requires(End end, Buffer buffer, std::uint64_t tag) {
  // Posts a receive for wait(), of which complete() knows nothing.
  end.wait(end.request(buffer, tag));
  // Posts a receive from any peer that nothing will match.
  end.leave_receive(buffer, tag);
  // The operations that complete() would wait for.
  { end.pending() } -> std::same_as<std::size_t>;
  // Sends a small message, which must find room at once.
  end.inject(buffer, tag);
  // Asks for a completion whatever the size.
  end.send_and_report(buffer, tag);
  // Makes progress, and tells whether a message waits for a receive.
  { end.peek(tag) } -> std::same_as<bool>;
  // Gives the key to some memory that the library has allocated for its peers to map.
  end.import(end.expose(buffer.size()));
  end.write(buffer);
  // Asks for no completion unless it fails.
  end.write_silently(buffer);
  end.read(buffer);
  end.fetch_add(buffer);
};

}  // namespace polyrail::bench
