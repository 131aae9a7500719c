// Peers that die at the worst moment, and peers of another release.
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <csignal>

#include "base/bytes.h"
#include "support/inspect.h"
#include "system/field/field.h"
#include "wire/frame.h"

namespace polyrail::test {
namespace {

using testing::HasSubstr;

// The process dies where it touches this page: in the middle of a copy, and with no core dump.
void die_at(std::byte* page) {
  checked(prctl(PR_SET_DUMPABLE, 0), "prctl");
  std::signal(SIGSEGV, SIG_DFL);  // a sanitizer would report it
  checked(mprotect(page, 4 * kib, PROT_NONE), "mprotect");
}

struct Moment {
  const char* name;
  ShmCopy copy;
  std::size_t size;
  std::size_t fatal_offset;
  bool victim_sends;

  friend void PrintTo(const Moment& moment, std::ostream* out) { *out << moment.name; }
};

// A receiver copies from the front, and so always gets to the first piece.
constexpr std::array moments{
    Moment{"writing_a_frame", ShmCopy::bounce, 12 * kib, 8 * kib, true},
    Moment{"writing_a_chunk", ShmCopy::bounce, large, mib + (8 * kib), true},
    Moment{"reading_a_chunk", ShmCopy::bounce, large, mib + (8 * kib), false},
    Moment{"sharing_a_copy", ShmCopy::attach, large, 8 * kib, false}};

using Dying = testing::TestWithParam<Moment>;
INSTANTIATE_TEST_SUITE_P(, Dying, testing::ValuesIn(moments), testing::PrintToStringParamName());

TEST_P(Dying, ALocalPeerFailsAloneAndLeavesNoHalfMessage) {
  const Moment moment = GetParam();
  const Config config{.rails = no_devices.rails, .shm_copy = moment.copy};
  const auto transfer = [&](Side& side, bool sends, Bytes buffer) {
    return sends ? side.endpoint.send(side.peer, 1, buffer, {.level = Level::matched})
                 : side.endpoint.receive(side.peer, 1, buffer);
  };
  isolated([&] {
    Child victim_child([&](Line& line) {
      HostSide side(Context(config), {}, line);
      const Memory memory = side.context.allocate(moment.size);
      side.greet();
      die_at(&memory.bytes()[moment.fatal_offset]);
      side.finish(transfer(side, moment.victim_sends, memory.bytes()));
      ADD_FAILURE() << "the victim outlived its copy";
    });
    Child other_child = spawn(config, [](Side& side) {
      side.greet();
      side.meet();
      side.send(2, large);
    });
    HostSide victim(Context(config), {}, victim_child.line());
    Side other = victim.beside(other_child.line());
    victim.greet();
    other.greet();
    const Memory memory = victim.context.allocate(moment.size);
    Buffer buffer(large);
    const Request from_any = victim.endpoint.receive(any_peer, 2, buffer);
    const Request doomed = transfer(victim, !moment.victim_sends, memory.bytes());
    EXPECT_EQ(victim.outcome(doomed), Status::peer_dead);
    victim_child.await_death(SIGSEGV);
    other.meet();
    EXPECT_EQ(other.outcome(from_any), Status::ok);
    EXPECT_TRUE(holds(buffer, 2));
    other.line.hang_up();
  });
}

// Stands before an endpoint's port, and makes each side look to the other like a later release.
class Disguise {
 public:
  explicit Disguise(const Address& target) : target_(target) {
    sockaddr_in address{
        .sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    checked(bind(listener_.get(), generic, size), "bind");
    checked(listen(listener_.get(), 1), "listen");
    checked(getsockname(listener_.get(), generic, &size), "getsockname");
    port_ = ntohs(address.sin_port);
  }

  [[nodiscard]] Address address() const {
    wire::Card card = wire::decode(target_.bytes());
    card.port = port_;
    return Address::from_bytes(wire::encode(card));
  }

  // Passes a hello and its answer on, and returns the versions in the answer.
  wire::Versions shake_hands(wire::Versions claimed) {
    if (!readable(listener_.get(), patience)) throw std::runtime_error("nobody called");
    caller_ = Descriptor(accept(listener_.get(), nullptr, nullptr), "accept");
    callee_ = call(Path::tcp4, target_);
    pass_greeting(caller_, callee_, claimed);
    return pass_greeting(callee_, caller_, claimed);
  }

  // Whatever has come since, in both directions.
  void pass_traffic() const {
    for (const auto& [from, to] : {std::pair(&caller_, &callee_), std::pair(&callee_, &caller_)}) {
      Buffer bytes(4 * kib);
      const ssize_t got = recv(from->get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
      if (got > 0) send(to->get(), bytes.data(), got, MSG_NOSIGNAL);
    }
  }

 private:
  static Buffer take(const Descriptor& from, std::size_t size) {
    Buffer bytes(size);
    if (!readable(from.get(), patience) ||
        recv(from.get(), bytes.data(), size, MSG_WAITALL) != std::ssize(bytes)) {
      throw std::runtime_error("no greeting came");
    }
    return bytes;
  }

  static wire::Versions pass_greeting(const Descriptor& from, const Descriptor& to,
                                      wire::Versions claimed) {
    const Buffer length = take(from, sizeof(std::uint32_t));
    Buffer frame = take(from, load<std::uint32_t>(length.data()));
    auto greeting = load<wire::Greeting>(&frame.at(sizeof(wire::Header)));
    const wire::Versions found = greeting.versions;
    if (load<wire::Header>(frame.data()).type != wire::Type::welcome) greeting.versions = claimed;
    store(&frame.at(sizeof(wire::Header)), greeting);
    frame.insert(frame.begin(), length.begin(), length.end());
    checked(send(to.get(), frame.data(), frame.size(), MSG_NOSIGNAL), "send");
    return found;
  }

  Address target_;
  Descriptor listener_{socket(AF_INET, SOCK_STREAM, 0), "socket"};
  Descriptor caller_;
  Descriptor callee_;
  std::uint16_t port_ = 0;
};

Request send_through(Side& side, const Disguise& disguise) {
  EXPECT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
  side.peer = side.endpoint.add_peer(disguise.address());
  return side.endpoint.send(side.peer, 1, {}, {.level = Level::matched});
}

TEST(AnotherRelease, ThatAlsoSpeaksOurVersionIsAnsweredInIt) {
  isolated([] {
    converse(
        config_for(Path::tcp4),
        [](Side& side) {
          Disguise disguise(side.peer_address);
          const Request request = send_through(side, disguise);
          const wire::Versions agreed = disguise.shake_hands({.oldest = 1, .newest = 900});
          EXPECT_EQ(agreed.oldest, 1);
          EXPECT_EQ(agreed.newest, 1);
          Status status = Status::timed_out;
          await("the message to match", [&] {
            disguise.pass_traffic();
            status = side.endpoint.wait(request, 0s).status;
            return status != Status::timed_out;
          });
          EXPECT_EQ(status, Status::ok);
        },
        [](Side& side) {
          EXPECT_EQ(side.outcome(side.endpoint.receive(any_peer, 1, {})), Status::ok);
        });
  });
}

TEST(AnotherRelease, WithNoVersionInCommonIsRefusedAndEachSideNamesBoth) {
  isolated([] {
    converse(
        config_for(Path::tcp4),
        [](Side& side) {
          Disguise disguise(side.peer_address);
          side.meet();
          const Request request = send_through(side, disguise);
          disguise.shake_hands({.oldest = 900, .newest = 901});
          EXPECT_EQ(side.outcome(request), Status::incompatible);
          EXPECT_THAT(side.endpoint.peer_info(side.peer).detail,
                      HasSubstr("versions 900 to 901, and we speak 1 to 1"));
          side.meet();
        },
        [](Side& side) {
          const CapturedLog log;
          side.meet();
          side.meet();
          EXPECT_EQ(log.lines_with("versions 900 to 901; ours are 1 to 1"), 1U);
        });
  });
}

}  // namespace
}  // namespace polyrail::test
