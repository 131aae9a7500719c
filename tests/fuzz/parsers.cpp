// The targets for what an application hands over: addresses, keys and settings. What parses has to
// survive a round trip, and what does not has to get one line that says why.
#include <polyrail/status.h>

#include <optional>
#include <string>

#include "base/hash.h"
#include "base/log.h"
#include "base/printable.h"
#include "base/settings.h"
#include "fuzz/fuzz.h"
#include "memory/region_descriptor.h"
#include "support/layouts.h"
#include "wire/datagram.h"

namespace polyrail::fuzz {
namespace {

// It may quote the input twice, in part and escaped.
void check_line(std::string_view line) {
  check(!line.empty() && line.size() < 2000 && printable(line) == line,
        "this is not one short line of plain text: {}", printable(line));
}

// Nothing if it gives one of the `allowed` errors.
template <typename Parse>
auto try_to(Parse parse, std::initializer_list<Status> allowed)
    -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const Error& error) {
    check(std::ranges::count(allowed, error.status()) != 0, "an error has the status {}: {}",
          to_string(error.status()), error.what());
    check_line(error.what());
    return std::nullopt;
  }
}

std::string_view text_of(ConstBytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Buffer from(ConstBytes bytes) { return {bytes.begin(), bytes.end()}; }
Buffer from(std::string_view text) { return from(std::as_bytes(std::span(text))); }

// With the checksum put right, which no fuzzer would guess.
Buffer resealed(ConstBytes bytes) {
  Buffer copy = from(bytes);
  if (copy.size() >= 4) store(&copy[copy.size() - 4], hash32(bytes.first(bytes.size() - 4)));
  return copy;
}

void check_compact(wire::AddressInfo info) {
  wire::AddressInfo compact = wire::decode(wire::encode_compact(info));
  for (const wire::Ip& ip : compact.ips) {
    const auto same = [&](const wire::Ip& any) { return any.v6 == ip.v6 && any.bytes == ip.bytes; };
    check(std::ranges::any_of(info.ips, same), "the compact form invents an IP address");
  }
  info.ips = compact.ips;
  info.rdma.clear();
  check(compact == info, "the compact form names another endpoint");
}

void check_address(ConstBytes bytes) {
  const auto allowed = {Status::invalid_argument, Status::incompatible};
  const auto info = try_to([&] { return wire::decode(bytes); }, allowed);
  const auto datagram = try_to([&] { return wire::decode_datagram_address(bytes); }, allowed);
  check(!info || !datagram, "an address is of both kinds");
  if (info) {
    check(info->ips.size() <= wire::max_ips && info->rdma.size() <= wire::max_rdma_ports,
          "an address holds more than the limits");
    check(wire::decode(wire::encode(*info)) == *info, "an address changes in a round trip");
    check(wire::from_text(wire::to_text(bytes)) == from(bytes), "its text form changes it");
    check_compact(*info);
  }
  if (datagram) {
    wire::DatagramAddressInfo again =
        wire::decode_datagram_address(encode_datagram_address(*datagram));
    // Only repeats may go.
    for (const wire::Ip& ip : datagram->udp.ips)
      check(std::ranges::count(again.udp.ips, ip) == 1, "a datagram address loses an IP address");
    again.udp.ips = datagram->udp.ips;
    check(again == *datagram, "a datagram address changes in a round trip");
    check_line(name_of(datagram->medium));
  }
}

void run_address(ConstBytes bytes) {
  check_address(bytes);
  check_address(resealed(bytes));
  const auto parse = [&] { return wire::from_text(text_of(bytes)); };
  if (const auto binary = try_to(parse, {Status::invalid_argument})) {
    check(wire::from_text(wire::to_text(*binary)) == *binary, "text changes in a round trip");
    check_address(*binary);
  }
}

std::vector<Buffer> address_seeds() {
  const std::vector<wire::Ip> ips{{.bytes = {plain}, .prefix = 24, .interface = 1},
                                  {.v6 = true, .bytes = {plain}, .prefix = 64}};
  wire::AddressInfo info{
      .identity = 1, .shm = true, .port = 7, .ips = ips, .rdma = {{.fabric = wire::Fabric::efa}}};
  std::vector<Buffer> seeds{
      wire::encode(info), from(wire::encode_compact(info)),
      from(wire::to_text(wire::encode(info)) + "\n"),
      from(wire::encode_datagram_address({.udp = {.port = 7, .ips = ips}})),
      from(wire::encode_datagram_address({.medium = wire::Medium::roce, .ud = {.qkey = 1}}))};
  info.ips.resize(wire::max_ips + 1, ips[0]);
  info.rdma.resize(wire::max_rdma_ports + 1);
  seeds.push_back(wire::encode(info));
  return seeds;
}

// Where a region allows a layout, walking it stays within the region's buffers.
void check_walk(const memory::RegionDescriptor& shape, memory::Layout& layout) {
  constexpr std::uint64_t most_walked = 4096;
  if (layout.pages.size() * layout.layers > most_walked) return;
  check(shape.judge(wire::Verb::atomic, layout, 8) != Status::ok || layout.bytes % 8 == 0,
        "an atomic may touch a part of a value");
  if (shape.judge(wire::Verb::read, layout) != Status::ok) return;
  for (std::uint64_t position : {std::uint64_t{0}, layout.bytes / 3}) {
    if (position == layout.bytes) return;
    memory::Walk walk(layout, shape.parts, position);
    for (std::uint64_t runs = 0; position < layout.bytes && runs < most_walked; ++runs) {
      const memory::Walk::Run run = walk.peek(layout.bytes - position);
      const wire::Place& place = shape.key.places.at(run.part);
      check(run.length != 0 && wire::RailKey{.base = place.address, .length = place.length}.covers(
                                   run.address, run.length),
            "a layout leads out of its region");
      walk.pass(run.length);
      position += run.length;
    }
  }
}

std::optional<memory::RegionDescriptor> check_key(ConstBytes bytes) {
  auto shape = try_to([&] { return memory::RegionDescriptor(bytes); },
                      {Status::damaged_key, Status::incompatible});
  if (!shape) return shape;
  const Buffer again = wire::encode_key(shape->key);
  const memory::RegionDescriptor twin(again);
  const auto same = [](const wire::Place& one, const wire::Place& other) {
    return one.address == other.address && one.length == other.length && one.rails == other.rails;
  };
  check(wire::encode_key(twin.key) == again && again.size() <= bytes.size() &&
            shape->key_digest != 0 && std::ranges::equal(twin.key.places, shape->key.places, same),
        "a key changes in a round trip");
  return shape;
}

// A layout, and then a key, as in an invitation.
void run_key(ConstBytes bytes) {
  check_key(bytes);
  wire::Reader reader(bytes);
  memory::Layout layout;
  const bool possible = layout.decode(reader);
  const auto shape = check_key(resealed(reader.rest()));
  if (!possible) return;
  Buffer again(layout.encoded_bytes());
  layout.encode(again.data());
  // The count of a single stretch means nothing.
  check(std::ranges::equal(ConstBytes(again).subspan(8),
                           bytes.first(bytes.size() - reader.rest().size()).subspan(8)),
        "a layout changes in a round trip");
  if (shape) check_walk(*shape, layout);
}

std::vector<Buffer> key_seeds() {
  const std::array<std::uint32_t, 3> pages{2, 0, 1};
  memory::Layout extents;
  extents.add_extent(4096, 16);
  extents.add_extent(8192, 8);
  std::vector<Buffer> seeds;
  for (const memory::Layout& layout : {test::stretch_layout(4096, 64), extents,
                                       test::paged_layout(pages, {.page_bytes = 8, .layers = 2},
                                                          {.start = 4096, .layer_stride = 4096})}) {
    for (const std::uint8_t kind : {wire::rail_key::store, wire::rail_key::gpu_handle}) {
      const wire::RailKey rail{.kind = kind, .base = 4096, .length = 8192};
      Buffer& seed = seeds.emplace_back(layout.encoded_bytes());
      layout.encode(seed.data());
      append_bytes(
          seed,
          wire::encode_key({.access = Access::all,
                            .by_address = kind == wire::rail_key::store,
                            .places = {{4096, 4000, {rail}}, {8192, 4000, {rail}}, {12192, 999}}}));
    }
  }
  return seeds;
}

LoadedSettings load_from(const std::vector<std::string>& entries) {
  std::vector<const char*> environment;
  for (const std::string& entry : entries) environment.push_back(entry.c_str());
  environment.push_back(nullptr);
  return load_settings({}, environment.data());
}

// An environment, as /proc shows one.
void run_settings(ConstBytes bytes) {
  std::vector<std::string> entries(1);
  for (const char character : text_of(bytes)) {
    if (character == '\0') {
      entries.emplace_back();
    } else {
      entries.back() += character;
    }
  }
  const auto loaded = try_to([&] { return load_from(entries); }, {Status::invalid_argument});
  if (!loaded) return;
  for (const std::string& warning : loaded->warnings) check_line(warning);
  entries.clear();
  for (const SettingInfo& setting : loaded->described)
    entries.push_back(setting.name + "=" + setting.value);
  const LoadedSettings again = load_from(entries);
  check(again.warnings.empty() && std::ranges::equal(again.described, loaded->described, {},
                                                     &SettingInfo::value, &SettingInfo::value),
        "a setting changes in a round trip");
}

std::vector<Buffer> settings_seeds() {
  std::vector<Buffer> seeds;
  for (const SettingReference& setting : settings_reference())
    seeds.push_back(from(setting.name + "=" + setting.default_value));
  for (const std::string_view entry : {"POLYRAIL_RAILS=^shm, ^TCP:eth0,verbs:mlx5_0/2,efa,cuda_ipc",
                                       "POLYRAIL_SPIN= 1.5 ms", "POLYRAIL_EAGER_CREDIT=0.25GiB",
                                       "POLYRAIL_PEER_TIMEOUT=2min", "polyrail_lgo=d\xc3\xa9\n"}) {
    seeds.push_back(from(entry));
  }
  return seeds;
}

}  // namespace

const Target address_target{"address", run_address, address_seeds};
const Target key_target{"key", run_key, key_seeds};
const Target settings_target{"settings", run_settings, settings_seeds};

}  // namespace polyrail::fuzz
