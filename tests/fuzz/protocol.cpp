// The targets that run a whole engine: on a script for a rogue peer and an application, and on the
// raw bytes of a TCP stream.
#include <sys/socket.h>

#include "fuzz/rogue.h"
#include "rail/tcp/inbox.h"

namespace polyrail::fuzz {
namespace {

void run_engine(ConstBytes bytes) {
  using std::chrono::microseconds;
  Input input(bytes);
  Stage stage(input);
  Rogue rogue(stage, input);
  Application application(stage, rogue.info());
  const bool vanish = input.one_in(2);
  const auto step = [&] {
    const std::uint64_t choice = input.below(16);
    if (choice < 10) {
      stage.pass([&](rail::Sink& sink) { rogue.act(sink); });
    } else if (choice < 15) {
      application.act(input);
    } else {
      const microseconds time(input.pick({100, 3'000, 12'000, 110'000, 600'000, 6'000'000}));
      if (input.one_in(3)) return stage.advance_unseen(time);
      stage.advance(time);
      stage.pass();
    }
  };
  for (std::uint64_t steps = 0; steps < 500 && !input.empty();) {
    // Some limits are reached only by doing the same again and again.
    const std::uint64_t times = input.one_in(128) ? input.pick({4U, 20U, 70U, 270U}) : 1;
    const Input start = input;
    for (const std::uint64_t end = steps + times; steps < end; ++steps) {
      input = start;
      step();
    }
  }
  input = Input({});
  stage.finish(vanish);
}

// An engine with a link to the rogue and, as `variant` decides, a dozen operations under way. The
// rogue follows `script`.
struct BusyStage {
  explicit BusyStage(std::uint8_t variant, ConstBytes script = {}) {
    static const std::vector<Buffer> openings = random_scripts(16, 256);
    stage.pass([&](rail::Sink& sink) { link = &rogue.connect(sink); });
    Input opening(openings[variant % openings.size()]);
    for (int call = 0; call < 12; ++call) application.act(opening);
    input = Input(script);
  }

  // Null once it has gone.
  FakeLink* open_link() {
    const auto is_it = [&](const FakeLink& any) {
      return &any == link && !any.closed && !any.dialled;
    };
    if (std::ranges::none_of(stage.rail().links, is_it)) link = nullptr;
    return link;
  }

  Input input{{}};
  Stage stage{input};
  Rogue rogue{stage, input};
  Application application{stage, rogue.info()};
  FakeLink* link = nullptr;
};

// Gives the inbox all that the socket holds, one step in each pass.
void take_stream(BusyStage& busy, rail::tcp::Inbox& inbox, int socket) {
  using Step = rail::tcp::Inbox::Step;
  for (bool more = true; std::exchange(more, false);) {
    busy.stage.pass([&](rail::Sink& sink) {
      FakeLink* const link = busy.open_link();
      if (link == nullptr) return;
      link->drain();
      const Step step = inbox.deliver(sink, *link);
      if (step == Step::malformed) link->lose(sink, rail::Loss::malformed);
      more = step != Step::starved || inbox.read(socket) > 0;
    });
  }
}

// The first byte chooses the operations, the second how the stream is cut, and the third how much
// time passes between its pieces.
void run_frames(ConstBytes bytes) {
  Input input(bytes);
  rail::tcp::Inbox inbox;
  BusyStage busy(input.byte());
  if (FakeLink* const link = busy.open_link())
    link->on_withdraw = [&](std::uint64_t owner) { inbox.withdraw(owner); };
  std::array<int, 2> ends{};
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) == 0,
        "there is no socket pair");
  const os::Fd near = os::Fd::open([&] { return ends[0]; });
  const os::Fd far = os::Fd::open([&] { return ends[1]; });
  const std::size_t segment = input.pick<std::size_t>({16 << 10, 1000, 37});
  const std::chrono::milliseconds gap(input.pick({0, 30, 500}));
  while (!input.empty() && busy.open_link() != nullptr) {
    const ConstBytes taken = input.take(segment);
    Buffer piece(taken.begin(), taken.end());
    std::ranges::replace(piece, hidden, plain);
    check(::send(far.get(), piece.data(), piece.size(), 0) == std::ssize(piece), "a send failed");
    take_stream(busy, inbox, near.get());
    busy.stage.advance_unseen(gap);
  }
  busy.stage.finish(false);
}

std::vector<Buffer> frame_seeds() {
  std::vector<Buffer> seeds;
  for (const Buffer& script : random_scripts(48, 200)) {
    const auto variant = static_cast<std::uint8_t>(seeds.size());
    Buffer& seed =
        seeds.emplace_back(bytes_of(variant, variant, static_cast<std::uint8_t>(variant / 3)));
    BusyStage busy(variant, script);
    busy.rogue.transcript = &seed;
    while (!busy.input.empty() && seed.size() < 3000 && busy.open_link() != nullptr)
      busy.stage.pass([&](rail::Sink& sink) { busy.rogue.speak(sink, *busy.link); });
    busy.stage.finish(false);
  }
  return seeds;
}

}  // namespace

const Target engine_target{"engine", run_engine, [] { return random_scripts(60, 1500); }};
const Target frames_target{"frames", run_frames, frame_seeds};

}  // namespace polyrail::fuzz
