#include "system/one_sided/party.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "support/sandbox.h"

namespace polyrail::test {
namespace {

constexpr std::size_t guard_bytes = 4 * kib;
constexpr std::uint64_t guard_seed = 0x67'7561'7264;

std::shared_ptr<Endpoint> open_endpoint(const Context& context, const Line* loop) {
  auto endpoint = std::make_shared<Endpoint>(context);
  if (loop != nullptr) loop->put_bytes(endpoint->address().bytes());
  return endpoint;
}

// An order is a thunk and then its step. One without a thunk ends the child.
void carry_out(const Other::Room& order, Party& party, Other::Room& result) {
  reinterpret_cast<Other::Thunk>(order[0])(party, &order[1], result.data());
}

void obey(Party& party, bool polling) {
  for (;;) {
    while (polling && !party.line.ready()) {
      party.endpoint.poll({});
      std::this_thread::yield();
    }
    const Buffer bytes = party.line.get_bytes();
    Other::Room order{};
    Other::Room result{};
    std::memcpy(order.data(), bytes.data(), bytes.size());
    if (order[0] == 0) return;
    party.meet_the_service_thread();
    carry_out(order, party, result);
    party.meet_the_service_thread();
    party.line.put_bytes(std::as_bytes(std::span(result)));
  }
}

// A child that the test has killed is gone already.
void dismiss(Child& child) {
  siginfo_t unused{};
  if (waitid(P_PID, child.pid(), &unused, WEXITED | WNOHANG | WNOWAIT) == 0) child.line().put(0);
}

}  // namespace

void PrintTo(Way way, std::ostream* out) {
  constexpr std::array names{"mapped", "automatic", "attach", "bounce", "tcp", "self"};
  *out << names.at(static_cast<std::size_t>(way.route)) << (way.polling ? "_polling" : "");
}

std::vector<Way> idle(std::initializer_list<Route> routes) {
  std::vector<Way> ways;
  for (const Route route : routes) ways.push_back({.route = route});
  return ways;
}

std::vector<Way> idle_and_polling(std::initializer_list<Route> routes) {
  std::vector<Way> ways = idle(routes);
  for (const Route route : routes) {
    if (route != Route::self) ways.push_back({.route = route, .polling = true});
  }
  return ways;
}

std::vector<Way> each_route_once() {
  using enum Route;
  return {{mapped, true}, {automatic}, {attach, true}, {bounce, true}, {tcp}, {self}};
}

std::vector<Way> every_way() {
  using enum Route;
  if (sanitized) return each_route_once();
  return idle_and_polling({mapped, automatic, attach, bounce, tcp, self});
}

std::vector<Way> remote_ways() {
  std::vector<Way> ways = every_way();
  std::erase_if(ways, [](Way way) { return way.route == Route::self; });
  return ways;
}

std::vector<Way> every_route() {
  using enum Route;
  return idle({mapped, automatic, attach, bounce, tcp, self});
}

std::vector<Way> remote_routes() {
  using enum Route;
  return idle({mapped, automatic, attach, bounce, tcp});
}

Holdings::Holdings(const Config& config, Route route)
    : context(config), mapped_(route == Route::mapped) {}

Holdings::~Holdings() {
  regions_.clear();
  for (const Bytes bytes : guards_) EXPECT_TRUE(holds(bytes, guard_seed)) << "beside a buffer";
  for (const Bytes bytes : mappings_) munmap(bytes.data(), bytes.size());
}

Bytes Holdings::guard(Bytes whole) {
  for (const Bytes bytes : {whole.first(guard_bytes), whole.last(guard_bytes)}) {
    fill(bytes, guard_seed);
    guards_.push_back(bytes);
  }
  return whole.subspan(guard_bytes, whole.size() - (2 * guard_bytes));
}

Bytes Holdings::ordinary(std::size_t size) {
  size += 2 * guard_bytes;
  void* const start =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  return guard(mappings_.emplace_back(static_cast<std::byte*>(start), size));
}

Bytes Holdings::allocated(std::size_t size) {
  size += 2 * guard_bytes;
  return guard(allocations_.emplace_back(context.allocate(size)).bytes().first(size));
}

Bytes Holdings::buffer(std::size_t size, std::uint64_t seed) {
  const Bytes bytes = buffer(size);
  fill(bytes, seed);
  return bytes;
}

Target Holdings::expose(std::span<const Bytes> buffers, Access access,
                        const RegionOptions& options) {
  Region& region = regions_.emplace_back(context.expose(buffers, access, options));
  return {.bytes = buffers.front(), .region = &region, .id = region.id(), .key = Key(region)};
}

Target Holdings::expose(Bytes bytes, Access access, const RegionOptions& options) {
  Region& region = regions_.emplace_back(context.expose(bytes, access, options));
  return {.bytes = bytes, .region = &region, .id = region.id(), .key = Key(region)};
}

Party::Party(const Config& config, Route route, Line& to_peer, const Line* loop)
    : Holdings(config, route), Side(open_endpoint(context, loop), to_peer) {}

Status Party::completion_of(Request request) {
  EXPECT_EQ(request.status, Status::ok) << "when it was posted";
  return outcome(request);
}

Status Party::settle(Request request) {
  const Status status = outcome(request);
  while (status == Status::unfenced && next().operation != Operation::quiet) {
  }
  return status;
}

void Party::expect_quiet(const void* operation) {
  const Completion quiet = next();
  EXPECT_EQ(quiet.operation, Operation::quiet);
  EXPECT_EQ(quiet.context, operation);
}

void Party::poll_until(const char* what, const std::function<bool()>& condition) {
  for (const Deadline deadline(what); !condition(); deadline.check()) {
    endpoint.poll({});
    std::this_thread::yield();
  }
}

PeerTraffic Party::peer_traffic() const {
  for (const PeerTraffic& each : endpoint.statistics().peers) {
    if (each.peer == peer) return each;
  }
  return {};
}

void Other::send(Thunk thunk, ConstBytes step) {
  order_[0] = reinterpret_cast<std::uintptr_t>(thunk);
  std::memcpy(&order_[1], step.data(), step.size());
  me_.meet_the_service_thread();
  if (process != nullptr) process->line().put_bytes(std::as_bytes(std::span(order_)));
}

const void* Other::receive() {
  if (process == nullptr) {
    carry_out(order_, me_, result_);
  } else {
    std::memcpy(result_.data(), process->line().get_bytes().data(), sizeof result_);
  }
  me_.meet_the_service_thread();
  return result_.data();
}

Target Other::expose(std::size_t size, Access access, const RegionOptions& options) {
  return import(
      (*this)([=](Party& owner) { return owner.expose(owner.buffer(size), access, options); }));
}

Target Other::import(Target target) {
  target.remote = me_.endpoint.import(peer, target.key.bytes());
  return target;
}

Target Other::expose_and_use(std::size_t size, const RegionOptions& options) {
  const Target target = expose(size, Access::all, options);
  Buffer first(std::min(size, 64 * kib));
  EXPECT_EQ(me_.outcome(me_.endpoint.read(first, target.remote, 0)), Status::ok);
  return target;
}

void Other::revoke(const Target& target) {
  EXPECT_EQ((*this)([=](Party&) { return target.region->revoke(patience); }), Status::ok);
}

void Other::fill(Bytes theirs, std::uint64_t seed) {
  (*this)([=](Party&) { test::fill(theirs, seed); });
}

bool Other::holds(ConstBytes theirs, std::uint64_t seed) {
  return (*this)([=](Party&) { return test::holds(theirs, seed); });
}

bool Other::blank(ConstBytes theirs) {
  return (*this)([=](Party&) { return test::blank(theirs); });
}

bool Other::equals(ConstBytes theirs, ConstBytes ours) {
  start([=](Party&) { return digest(theirs); });
  const std::size_t expected = digest(ours);
  return join<std::size_t>() == expected;
}

bool Other::idle() {
  return (*this)([](Party& party) { return party.idle(); });
}

void Other::expect_usable() {
  constexpr std::size_t size = 70 * kib;
  const Target target = expose(size);
  const Bytes back = me_.buffer(size);
  EXPECT_EQ(me_.outcome(me_.endpoint.write(me_.buffer(size, 99), target.remote, 0)), Status::ok);
  EXPECT_EQ(me_.outcome(me_.endpoint.read(back, target.remote, 0)), Status::ok);
  EXPECT_TRUE(test::holds(back, 99));
}

WayTest::WayTest() : config{.rails = route() == Route::tcp ? "tcp:lo" : "shm,tcp:lo"} {
  config.shm_copy = route() == Route::attach   ? ShmCopy::attach
                    : route() == Route::bounce ? ShmCopy::bounce
                                               : ShmCopy::automatic;
}

const char* WayTest::rail() {
  return route() == Route::tcp ? "tcp:lo" : route() == Route::self ? "self" : "shm";
}

void play(const Cast& cast, const std::function<void(Party&, std::span<Other>)>& body) {
  const Route route = cast.way.route;
  std::deque<Child> children;
  while (route != Route::self && children.size() < cast.others) {
    children.emplace_back([&, number = children.size() + 1](Line& line) {
      cast.before(number);
      {
        Party party(cast.config, route, line);
        obey(party, cast.way.polling);
      }
      cast.after();
    });
  }
  cast.before(0);
  {
    auto loop = Line::make_pair();
    Party me(cast.config, route, children.empty() ? loop.first : children.front().line(),
             children.empty() ? &loop.second : nullptr);
    std::vector<Other> others;
    others.emplace_back(me, me.peer, children.empty() ? nullptr : &children.front());
    if (cast.others == 2) {
      others.emplace_back(me, me.beside(children.at(1).line()).peer, &children[1]);
    }
    body(me, others);
    for (Child& child : children) dismiss(child);
  }
  cast.after();
}

void WayTest::play(std::size_t count,
                   const std::function<void(Party&, std::span<Other>)>& body) const {
  isolated([&] {
    prepare();
    test::play({.config = config, .way = GetParam(), .others = count},
               [&](Party& me, std::span<Other> others) {
                 body(me, others);
                 for (const RailTraffic& each : me.endpoint.traffic()) {
                   if (each.name == rail()) continue;
                   EXPECT_EQ(each.bytes_sent + each.bytes_received, 0U)
                       << "went over " << each.name;
                 }
               });
  });
}

void WayTest::run(const std::function<void(Party&, Other&)>& body) const {
  play(1, [&](Party& me, std::span<Other> others) { body(me, others[0]); });
}

void WayTest::run(const std::function<void(Party&, Other&, Other&)>& body) const {
  play(2, [&](Party& me, std::span<Other> others) { body(me, others[0], others[1]); });
}

std::size_t digest(ConstBytes bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

void deny_attach() { deny_system_calls({SYS_process_vm_readv, SYS_process_vm_writev}, EPERM); }

std::vector<std::uint32_t> first_pages(std::size_t count) {
  std::vector<std::uint32_t> pages(count);
  std::iota(pages.begin(), pages.end(), 0);
  return pages;
}

std::vector<std::uint32_t> shuffled_pages(std::size_t count, std::uint64_t seed) {
  std::vector<std::uint32_t> pages = first_pages(count);
  std::shuffle(pages.begin(), pages.end(), std::minstd_rand(seed + 1));
  return pages;
}

}  // namespace polyrail::test
