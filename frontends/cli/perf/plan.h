// What a run measures. The client decides it, and the other side is told.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace polyrail::cli {

enum class Test : std::uint8_t { latency, bandwidth, write, read, pages, atomic };

const char* name_of(Test test);
std::optional<Test> test_named(std::string_view name);
constexpr bool is_one_sided(Test test) { return test != Test::latency && test != Test::bandwidth; }
constexpr bool is_writing(Test test) { return test == Test::write || test == Test::pages; }

// Where buffers come from: malloc(), Context::allocate(), or the first CUDA device.
enum class Source : std::uint8_t { malloc, shared, cuda };

const char* name_of(Source source);
std::optional<Source> source_named(std::string_view name);

// The client leads a run, and initiates its one-sided transfers. The server is their target.
enum class Role : std::uint8_t { client, server };

// The side that sees transfers delivered in order, and so sees the stalls.
constexpr Role taker_of(Test test) { return test == Test::bandwidth ? Role::server : Role::client; }

// A plan is all that both sides must agree on. How long each size runs is the client's own
// business.
struct Plan {
  static constexpr std::size_t max_sizes = 1024;
  static constexpr std::uint64_t max_size = std::uint64_t{1} << 40U;
  static constexpr std::uint64_t max_window = 65536;
  static constexpr std::uint64_t max_bytes_in_flight = std::uint64_t{256} << 20U;

  Test test = Test::latency;
  std::vector<std::uint64_t> sizes;
  std::uint64_t window = 64;
  bool verify = false;
  std::uint64_t pages = 1;  // in one transfer, each of a size from `sizes`
  Source memory = Source::malloc;
  bool idle_target = false;  // the server leaves its endpoint alone while transfers run

  // Throws if a field is out of bounds.
  void check() const;
  // How many messages or transfers of this size are in flight: at least one.
  [[nodiscard]] std::size_t window_for(std::uint64_t size,
                                       std::uint64_t bytes_in_flight = max_bytes_in_flight) const;

  // Gives the plan as one word. A listener refuses a test, or a variant of one, that it does not
  // know.
  [[nodiscard]] std::string encode() const;
  // Throws unless `text` is a plan within bounds.
  static Plan decode(std::string_view text);
};

// A round ends at whichever of these comes first, but never before one iteration.
struct Limit {
  std::uint64_t iterations = UINT64_MAX;
  std::chrono::nanoseconds time = std::chrono::nanoseconds::max();
};

// One warm-up, or one timed pass, at one size.
struct Round {
  Test test = Test::latency;
  std::uint64_t number = 0;  // unique within the run
  std::size_t size = 0;
  std::size_t pages = 1;
  std::size_t window = 1;
  bool verify = false;

  // Each warm-up is followed by the timed round of the same size.
  [[nodiscard]] bool is_warm_up() const { return number % 2 == 0; }
  // Gives the bytes in one message or transfer.
  [[nodiscard]] std::size_t bytes() const { return size * pages; }
};

}  // namespace polyrail::cli
