// The time to match an exact tag, by how much else is waiting. An endpoint sends to itself, so that
// no rail is involved. Prints one JSON object a line.
#include <polyrail/polyrail.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <exception>

#include "fail.h"
#include "measuring.h"
#include "program.h"
#include "text.h"

namespace polyrail::bench {
namespace {

constexpr std::uint64_t max_depth = 1'000'000;
constexpr std::uint64_t matches = 500'000;

// Which of the two has to wait for the other.
enum class Waiting : std::uint8_t { receives, messages };

class Matcher {
 public:
  Matcher(const Context& context, Waiting waiting)
      : endpoint_(context), self_(endpoint_.add_peer(endpoint_.address())), waiting_(waiting) {}

  // Leaves a receive or a message waiting.
  void open(std::uint64_t tag) {
    if (waiting_ == Waiting::receives) {
      require(endpoint_.receive(self_, tag, {}).status);
    } else {
      require(endpoint_.inject(self_, tag, {}));
      if (!endpoint_.poll(completions_).empty()) cli::fail("a message matched too early");
    }
  }

  // Brings its counterpart, and takes the completion.
  void match(std::uint64_t tag) {
    require(waiting_ == Waiting::receives ? endpoint_.inject(self_, tag, {})
                                          : endpoint_.receive(self_, tag, {}).status);
    require(endpoint_.wait(completions_, std::chrono::seconds{10}).status);
    require(completions_[0].status);
    if (completions_[0].tag != tag) cli::fail("tag {} matched {}", tag, completions_[0].tag);
  }

 private:
  Endpoint endpoint_;
  Peer self_;
  Waiting waiting_;
  std::array<Completion, 1> completions_{};
};

double nanoseconds_per_match(const Context& context, Waiting waiting, std::uint64_t depth) {
  Matcher matcher{context, waiting};
  for (std::uint64_t tag = 0; tag < depth; ++tag) matcher.open(tag);
  const auto start = std::chrono::steady_clock::now();
  // A new tag each time: one tag over and over would keep its part of any table in the cache.
  for (std::uint64_t tag = depth; tag < depth + matches; ++tag) {
    matcher.open(tag);
    matcher.match(tag);
  }
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / matches;
}

void run() {
  const Context context;
  for (std::uint64_t depth = 1; depth <= max_depth; depth *= 10) {
    cli::print(fmt::format(R"({{"depth":{},"posted_ns":{:.1f},"unexpected_ns":{:.1f}}})"
                           "\n",
                           depth, nanoseconds_per_match(context, Waiting::receives, depth),
                           nanoseconds_per_match(context, Waiting::messages, depth)));
  }
}

}  // namespace
}  // namespace polyrail::bench

int main() {
  return polyrail::bench::run_program("matching", [] { polyrail::bench::run(); });
}
