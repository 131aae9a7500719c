// Each function of the driver fails in turn, on each side, under transfers of every kind. A
// transfer then has its bytes or an error, nothing hangs or leaks, and all works once the driver
// does.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <cstdlib>

#include "system/gpu/scene.h"

namespace polyrail::test {
namespace {

using testing::AnyOf;

constexpr auto symbols = cuda::symbols;
using Counts = std::array<std::uint64_t, symbols.size()>;

Counts count_calls(Party&) {
  Counts counts{};
  for (std::size_t i = 0; i < counts.size(); ++i) counts[i] = cuda::controls().calls(symbols[i]);
  return counts;
}

enum class Act : std::uint8_t { take, write, read, pages };

struct Transfer {
  Act act;
  Places places;
  std::size_t size;
  Bytes ours{};
  Target theirs{};
  Status status = Status::ok;
};

// We receive and initiate, so the other party exports and serves.
class Load {
 public:
  Load(Party& me, Other& other) : me_(me), other_(other), stream_(gpu().new_stream()) {
    for (Transfer& each : transfers_) {
      each.ours = gpu().patterned(each.places.ours, each.size, 1);
      each.theirs.bytes = patterned_at(other, each.places.theirs, each.size, 2);
    }
  }

  // It makes no call to the driver but through the library.
  void run() {
    for (Transfer& each : transfers_) {
      each.status = each.act == Act::take ? take_message(each) : transfer(each);
      EXPECT_THAT(each.status, AnyOf(Status::ok, Status::device_error, Status::withdrawn));
      EXPECT_EQ(cuda::controls().unfinished(), 0U) << "copies outlast their operation";
    }
  }

  // Returns how many had failed.
  std::size_t check() {
    std::size_t failed = 0;
    for (const Transfer& each : transfers_) {
      SCOPED_TRACE("transfer " + std::to_string(&each - transfers_.data()));
      if (each.status != Status::ok) {
        ++failed;
      } else if (each.act == Act::take || each.act == Act::read) {
        EXPECT_TRUE(gpu().holds(each.ours, 2));
      } else {
        const Buffer sent = pattern(each.size, 1);
        EXPECT_TRUE(
            equals_at(other_, each.theirs.bytes, each.act == Act::pages ? scattered(sent) : sent));
      }
    }
    return failed;
  }

 private:
  // Either side may fail before the other has heard of the message.
  Status take_message(const Transfer& each) {
    const std::uint64_t tag = new_tag();
    const Request receive = me_.endpoint.receive(me_.peer, tag, each.ours);
    if (!receive) return receive.status;
    const Status sent = other_([tag, theirs = each.theirs.bytes](Party& it) {
      return it.outcome(it.endpoint.send(it.peer, tag, theirs));
    });
    if (sent != Status::ok) me_.endpoint.cancel(receive);
    const Status received = me_.outcome(receive);
    return received == Status::cancelled ? sent : received;
  }

  Status transfer(Transfer& each) {
    const auto [exposed, target] = other_([theirs = each.theirs.bytes](Party& it) {
      struct {
        Status status;
        Target target;
      } result{};
      result.status = thrown_by([&] { result.target = it.expose(theirs); });
      return result;
    });
    if (exposed != Status::ok) return exposed;
    const Remote remote = other_.import(target).remote;
    if (each.act == Act::pages) return me_.outcome(write_scattered(me_, each.ours, remote));
    if (each.act == Act::read) return me_.outcome(me_.endpoint.read(each.ours, remote, 0));
    return me_.outcome(me_.endpoint.write(each.ours, remote, 0, {.after = named(stream_)}));
  }

  static constexpr std::size_t size = 40 * kib;

  Party& me_;
  Other& other_;
  cuda::StreamHandle stream_;
  std::array<Transfer, 9> transfers_{{{Act::take, {Place::device, Place::device}, small},
                                      {Act::take, {Place::device, Place::device}, size},
                                      {Act::take, {Place::device, Place::segments}, size},
                                      {Act::take, {Place::device, Place::host}, size},
                                      {Act::write, {Place::device, Place::device}, size},
                                      {Act::read, {Place::device, Place::segments}, size},
                                      {Act::read, {Place::host, Place::device}, size},
                                      {Act::pages, {Place::device, Place::device}, scattered_bytes},
                                      {Act::pages, {Place::host, Place::device}, scattered_bytes}}};
};

struct Failure {
  const char* symbol;
  std::uint64_t after;
  std::uint64_t times;
};

class EachCall : public testing::TestWithParam<std::tuple<Via, bool>> {
 protected:
  EachCall() {
    cast_.config.log = LogLevel::off;
    cast_.config.cuda_handles = 1;  // so that handles are closed as well
  }

  template <typename Step>
  static auto at_victim(Party& me, Other& other, const Step& step) {
    return std::get<bool>(GetParam()) ? step(me) : other(step);
  }

  // How often the library calls each function when none fails.
  Counts rehearse() {
    auto* const shared = static_cast<Counts*>(
        mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    stage(cast_, [&](Party& me, Other& other) {
      cuda::controls();
      Load load(me, other);
      const auto count = [](Party& party) { return count_calls(party); };
      const Counts before = at_victim(me, other, count);
      load.run();
      *shared = at_victim(me, other, count);
      for (std::size_t i = 0; i < before.size(); ++i) (*shared)[i] -= before[i];
      EXPECT_EQ(load.check(), 0U);
    });
    const Counts counts = *shared;
    munmap(shared, sizeof counts);
    return counts;
  }

  void suffer(Failure failure) {
    SCOPED_TRACE(testing::Message() << failure.symbol << " fails after " << failure.after
                                    << " calls, " << (failure.times == 1 ? "once" : "for good"));
    stage(cast_, [&](Party& me, Other& other) {
      Load load(me, other);
      at_victim(me, other, [=](Party&) {
        cuda::controls().fail(failure.symbol, cuda::Result::unknown, failure.after, failure.times);
        if (gives_back(failure.symbol)) gpu().excuse_leaks();
      });
      load.run();
      const auto failures =
          at_victim(me, other, [](Party&) { return cuda::controls().stop_failing(); });
      if (failure.after == 0) {
        EXPECT_NE(failures, 0U);
      }
      load.check();
      Load again(me, other);
      again.run();
      EXPECT_EQ(again.check(), 0U) << "after the driver has recovered";
    });
  }

 private:
  static bool gives_back(std::string_view symbol) {
    return std::ranges::any_of(std::array{"Close", "Destroy", "Free", "Release", "Unload", "Unmap"},
                               [&](const char* word) { return symbol.find(word) != symbol.npos; });
  }

  Cast cast_ = cast_for(std::get<Via>(GetParam()));
};

INSTANTIATE_TEST_SUITE_P(, EachCall,
                         testing::Combine(testing::Values(Via::ipc, Via::tcp), testing::Bool()),
                         [](const auto& test) {
                           return testing::PrintToString(std::get<Via>(test.param)) +
                                  (std::get<bool>(test.param) ? "_initiator" : "_target");
                         });

// GPU_EVERY_CALL=1 fails every single call, and not just one in the middle.
TEST_P(EachCall, ToTheDriverMayFail) {
  const Counts counts = rehearse();
  if (IsSkipped()) return;
  const bool thorough = std::getenv("GPU_EVERY_CALL") != nullptr;
  std::size_t functions = 0;
  for (std::size_t i = 0; i < counts.size() && !HasFailure(); ++i) {
    if (counts[i] == 0) continue;
    ++functions;
    // Without pops, the stack of contexts would only grow.
    const bool pops = std::string_view(symbols[i]) == "cuCtxPopCurrent_v2";
    suffer({symbols[i], 0, pops ? 1 : UINT64_MAX});
    for (std::uint64_t n = 0; n < std::min<std::uint64_t>(counts[i], 100) && !HasFailure(); ++n) {
      const std::uint64_t middle = std::min<std::uint64_t>(counts[i] / 2, 20);
      if (thorough || (n == middle && n != 0 && !sanitized)) suffer({symbols[i], n, 1});
    }
  }
  if (!HasFailure()) {
    EXPECT_GT(functions, 10U);
  }
}

}  // namespace
}  // namespace polyrail::test
