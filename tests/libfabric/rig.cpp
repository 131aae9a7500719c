#include "libfabric/rig.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace polyrail::test {
namespace {

constexpr const char* loopback_rails = "shm,tcp:lo";

// libfabric reads its variables at its first call.
[[maybe_unused]] const bool environment_is_set = [] {
  setenv("FI_PROVIDER_PATH", PROVIDER_FOLDER, 1);
  unsetenv("FI_PROVIDER");
  setenv("POLYRAIL_RAILS", loopback_rails, 1);
  return true;
}();

Owned<fid_cq> open_queue_as(const Site& site, const Options& options) {
  return make(fi_cq_open, site.domain, with<fi_cq_attr>([&](auto& attributes) {
                attributes.size = options.queue_size;
                attributes.format = options.format;
                attributes.wait_obj = options.wait;
              }));
}

}  // namespace

void must(ssize_t result, Where place) {
  if (result >= 0) return;
  throw std::runtime_error(std::string(place.file_name()) + ":" + std::to_string(place.line()) +
                           ": " + fi_strerror(static_cast<int>(-result)));
}

Owned<fi_info> hints_for(std::uint64_t capabilities) {
  Owned<fi_info> hints(fi_allocinfo());
  hints->caps = capabilities;
  hints->ep_attr->type = FI_EP_RDM;
  hints->fabric_attr->prov_name = strdup("polyrail");
  return hints;
}

Owned<fi_info> query(const fi_info* hints, std::uint32_t version) {
  fi_info* info = nullptr;
  const int result = fi_getinfo(version, nullptr, nullptr, 0, hints, &info);
  if (result != -FI_ENODATA) must(result);
  return Owned<fi_info>(info);
}

std::optional<Entry> take(fid_cq* queue) {
  Entry entry{};
  auto* const fields = static_cast<fi_cq_err_entry*>(&entry);
  ssize_t result = fi_cq_readfrom(queue, fields, 1, &entry.source);
  if (result == -FI_EAVAIL) result = fi_cq_readerr(queue, fields, 0);
  if (result == -FI_EAGAIN) return std::nullopt;
  must(result);
  EXPECT_EQ(result, 1);
  return entry;
}

Site::Site(const Options& options) {
  const auto hints = hints_for(options.capabilities);
  hints->ep_attr->type = options.type;
  hints->domain_attr->threading = options.threading;
  hints->domain_attr->mr_mode = options.mr_mode;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = options.order;
  hints->tx_attr->op_flags = options.transmit_flags;
  hints->rx_attr->op_flags = options.receive_flags;
  info = query(hints.get());
  if (!info) throw std::runtime_error("the provider refuses these options, or did not load");

  fid_fabric* new_fabric = nullptr;
  must(fi_fabric(info->fabric_attr, &new_fabric, nullptr));
  fabric.reset(new_fabric);
  domain = make(fi_domain, fabric, *info);
}

Owned<fid_cq> Site::open_queue(fi_wait_obj wait) const {
  return open_queue_as(*this, {.wait = wait});
}

Owned<fid_cntr> Site::open_counter(fi_wait_obj wait) const {
  return make(fi_cntr_open, domain,
              with<fi_cntr_attr>([&](auto& attributes) { attributes.wait_obj = wait; }));
}

Owned<fid_av> Site::open_addresses(fi_av_type type) const {
  return make(fi_av_open, domain,
              with<fi_av_attr>([&](auto& attributes) { attributes.type = type; }));
}

Owned<fid_ep> Site::open_endpoint() const { return make(fi_endpoint, domain, *info); }

Owned<fid_mr> Site::expose(std::span<std::byte> bytes, std::uint64_t key,
                           std::uint64_t access) const {
  fid_mr* region = nullptr;
  must(fi_mr_reg(domain.get(), bytes.data(), bytes.size(), access, 0, key, 0, &region, nullptr));
  return Owned<fid_mr>(region);
}

Buffer name_of(fid_ep* endpoint) {
  Buffer name(FI_NAME_MAX);
  std::size_t size = name.size();
  must(fi_getname(&endpoint->fid, name.data(), &size));
  name.resize(size);
  return name;
}

Node::Node(const Options& options)
    : Site(options),
      addresses(open_addresses(options.av_type)),
      queue(open_queue_as(*this, options)),
      receive_queue(options.two_queues ? open_queue_as(*this, options) : nullptr),
      counter(options.counted != 0
                  ? open_counter(options.wait == FI_WAIT_NONE ? FI_WAIT_UNSPEC : options.wait)
                  : nullptr),
      endpoint(open_endpoint()) {
  const std::uint64_t selective = options.selective ? FI_SELECTIVE_COMPLETION : 0;
  must(fi_ep_bind(ep(), &addresses->fid, 0));
  must(fi_ep_bind(ep(), &queue->fid, FI_TRANSMIT | selective));
  must(fi_ep_bind(ep(), &(receive_queue ? receive_queue : queue)->fid, FI_RECV | selective));
  if (counter) must(fi_ep_bind(ep(), &counter->fid, options.counted));
  must(fi_enable(ep()));
}

fi_addr_t Node::insert(const Buffer& name) const {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  EXPECT_EQ(fi_av_insert(addresses.get(), name.data(), 1, &address, 0, nullptr), 1);
  return address;
}

void Node::send(const Buffer& bytes, std::uint64_t tag, std::uint64_t flags) {
  const iovec whole{const_cast<std::byte*>(bytes.data()), bytes.size()};
  const fi_msg_tagged message{&whole, nullptr, 1, peer, tag, 0, context(tag), 0};
  post(fi_tsendmsg, &message, flags);
}

void Node::receive(Buffer& bytes, std::uint64_t tag, std::uint64_t flags) {
  const iovec whole = part(bytes);
  const fi_msg_tagged message{&whole, nullptr, 1, peer, tag, 0, context(tag), 0};
  post(fi_trecvmsg, &message, flags);
}

void Node::progress() const {
  for (const Node* node : {this, partner}) {
    if (node != nullptr && node->endpoint) fi_cq_read(node->queue.get(), nullptr, 0);
  }
  std::this_thread::yield();
}

void Node::collect() {
  const std::size_t before = taken_.size();
  for (fid_cq* const source : {queue.get(), receive_queue.get()}) {
    if (source == nullptr) continue;
    if (const auto entry = take(source)) taken_.push_back(*entry);
  }
  if (taken_.size() == before) progress();
}

Entry Node::next() {
  for (const Deadline deadline("a completion"); taken_.empty(); deadline.check()) collect();
  return next(taken_.front().op_context);
}

Entry Node::next(const void* wanted) {
  const Deadline deadline("the completion of " + testing::PrintToString(wanted));
  for (;; deadline.check()) {
    const auto found = std::ranges::find(taken_, wanted, &Entry::op_context);
    if (found != taken_.end()) {
      const Entry entry = *found;
      taken_.erase(found);
      return entry;
    }
    collect();
  }
}

Entry Node::done(const void* wanted, std::uint64_t flags, Where place) {
  const testing::ScopedTrace trace(place.file_name(), static_cast<int>(place.line()), "");
  const Entry entry = next(wanted);
  EXPECT_EQ(entry.err, 0) << fi_strerror(entry.err);
  EXPECT_EQ(entry.flags, flags) << fi_tostr(&entry.flags, FI_TYPE_CQ_EVENT_FLAGS);
  return entry;
}

Entry Node::failed(const void* wanted, int error, Where place) {
  const testing::ScopedTrace trace(place.file_name(), static_cast<int>(place.line()), "");
  const Entry entry = next(wanted);
  EXPECT_EQ(entry.err, error) << fi_strerror(entry.err);
  return entry;
}

bool Node::idle() {
  for (const auto end = Clock::now() + a_while; taken_.empty() && Clock::now() < end;) collect();
  return taken_.empty();
}

Entry Node::arrival(std::uint64_t tag, std::uint64_t flags, void* claim) {
  const fi_msg_tagged message{nullptr, nullptr, 0, FI_ADDR_UNSPEC, tag, 0, claim, 0};
  for (const Deadline deadline("a message to peek at");; deadline.check()) {
    post(fi_trecvmsg, &message, FI_PEEK | FI_COMPLETION | flags);
    const Entry entry = next(claim);
    if (entry.err != FI_ENOMSG) return entry;
    progress();
  }
}

Pair::Pair(const Options& of_first, const Options& of_second) : first(of_first), second(of_second) {
  first.peer = first.insert(second.name());
  second.peer = second.insert(first.name());
  first.partner = &second;
  second.partner = &first;
}

void greet(Node& sender, Node& receiver) {
  constexpr std::uint64_t tag = 0x6EE7;
  Buffer nothing;
  receiver.receive(nothing, tag, FI_COMPLETION);
  sender.send(nothing, tag, FI_COMPLETION);
  EXPECT_EQ(receiver.next(context(tag)).err, 0);
  EXPECT_EQ(sender.next(context(tag)).err, 0);
}

OverEachRail::OverEachRail() {
  setenv("POLYRAIL_RAILS", GetParam() == "tcp" ? "tcp:lo" : "shm", 1);
}
OverEachRail::~OverEachRail() { setenv("POLYRAIL_RAILS", loopback_rails, 1); }

}  // namespace polyrail::test
