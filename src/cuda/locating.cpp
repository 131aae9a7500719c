#include "cuda/locating.h"

#include <fmt/core.h>

#include "base/hash.h"
#include "cuda/gpus.h"
#include "cuda/presence.h"
#include "memory/walk.h"
#include "os/address_space.h"

namespace polyrail::cuda {
namespace {

using abi::Attribute;

enum class Kind : std::uint8_t { unknown, host, managed, device };

constexpr const char* overruns = "runs past the end of its GPU memory";

// Pinned memory counts as the host's.
Kind kind_at(abi::Pointer address) {
  std::array<std::uint64_t, 2> values{};
  const abi::Result result =
      query(address, std::array{Attribute::memory_type, Attribute::is_managed}, values);
  switch (result) {
    case abi::result::success:
      break;
    case abi::result::not_initialized:
    case abi::result::deinitialized:
    case abi::result::stub_library:
    case abi::result::no_device:
    case abi::result::invalid_context:  // what cuda.h gives for a pointer of no context
      return Kind::unknown;
    default:  // a context that has crashed must not take host memory down with it
      if (os::can_read(address)) return Kind::host;
      throw failure_of(calls().attributes.symbol, result);
  }
  if (values[0] == 0) return Kind::unknown;
  if (values[1] != 0) return Kind::managed;
  return values[0] == abi::device_memory ? Kind::device : Kind::host;
}

// To the driver, memory that it has freed looks like any of the host's. The kernel can tell them
// apart, and is asked once for each stretch of the size that the driver takes addresses in.
class ReadableStretches {
 public:
  bool holds(abi::Pointer address) noexcept {
    if (slot_of(address).load(std::memory_order_relaxed) == name_of(address)) return true;
    if (!os::can_read(address)) return false;
    slot_of(address).store(name_of(address), std::memory_order_relaxed);
    return true;
  }
  void forget(abi::Pointer address) noexcept {
    slot_of(address).store(0, std::memory_order_relaxed);
  }

 private:
  static std::uint64_t name_of(abi::Pointer address) noexcept { return (address >> 21U) + 1; }
  std::atomic<std::uint64_t>& slot_of(abi::Pointer address) noexcept {
    return slots_[name_of(address) % slots_.size()];
  }

  // The slots are relaxed, since each stands alone and guards no other data.
  std::array<std::atomic<std::uint64_t>, 4096> slots_{};
};

constinit ReadableStretches readable_stretches;

// Memory that cannot be told from what was mapped there before must not be cached by a peer.
void follow_pieces(Gpus& gpus, device::Allocation& run, abi::Pointer address, abi::Pointer end) {
  bool shareable = true;
  for (abi::Pointer at = address; at < end; at = run.base + run.bytes) {
    const Piece piece = piece_at(at);
    const auto [id, handle_types, device] = attributes_of(
        piece.base, Attribute::buffer_id, Attribute::handle_types, Attribute::device_ordinal);
    std::uint64_t block = 0;
    shareable &= (handle_types & abi::posix_descriptor) != 0;
    if (shareable &&
        calls().attribute(&block, Attribute::block_id, piece.base) != abi::result::success) {
      gpus.tell_once("VMM memory cannot be shared", "the driver does not tell its block id");
      shareable = false;
    }
    if (at == address) run.base = piece.base;
    run.pieces.push_back({.base = piece.base, .id = id});
    run.ordinary &= static_cast<int>(device) == run.device;
    run.bytes = piece.base + piece.bytes - run.base;
    const std::array<std::uint64_t, 4> facts{run.identity, run.bytes, id, block};
    run.identity = hash64(std::as_bytes(std::span(facts)));
  }
  run.sharing = shareable ? device::Sharing::descriptors : device::Sharing::none;
}

}  // namespace

void throw_bad_address(abi::Pointer address, const char* why) {
  throw Error(Status::bad_address, fmt::format("the buffer at {:#x} {}", address, why));
}

Piece piece_at(abi::Pointer address) {
  Piece piece;
  const abi::Result result = calls().address_range(&piece.base, &piece.bytes, address);
  if (result != abi::result::success && result != abi::result::not_found &&
      result != abi::result::invalid_value) {
    throw failure_of(calls().address_range.symbol, result);
  }
  if (result != abi::result::success || address - piece.base >= piece.bytes) {
    throw_bad_address(address, "is not mapped");
  }
  return piece;
}

bool Gpus::is_foreign(ConstBytes buffer) {
  if (!find_calls()) return true;
  const abi::Pointer address = memory::address_of(buffer.data());
  std::array<std::uint64_t, 1> reserved{};
  query(address, std::array{Attribute::range_size}, reserved);
  return reserved[0] == 0 && kind_at(address) == Kind::unknown;
}

// Memory that the driver fails to describe is taken for the host's, as in kind_at().
bool Gpus::migrates(ConstBytes buffer) noexcept try {
  const bool managed = !is_surely_absent() && find_calls() &&
                       kind_at(memory::address_of(buffer.data())) == Kind::managed;
  if (managed) met_managed_ = true;
  return managed;
} catch (const std::exception&) {
  return false;
}

void Gpus::note_managed(abi::Pointer address, bool ready_now) {
  require_all_calls();
  const auto [owner, ordinal] =
      attributes_of(address, Attribute::context, Attribute::device_ordinal);
  met_managed_ = true;
  if (ordinal < 64) managed_devices_ |= std::uint64_t{1} << ordinal;
  if (!ready_now) return;
  make_copies_synchronous(
      address,
      owner != 0 ? reinterpret_cast<abi::Context>(owner) : context(static_cast<int>(ordinal)),
      true);
}

std::optional<device::Allocation> Gpus::identify(ConstBytes buffer, MemoryKind hint,
                                                 bool ready_now) {
  if (hint == MemoryKind::host) return std::nullopt;
  const abi::Pointer address = memory::address_of(buffer.data());
  const bool loaded = find_calls();
  const Kind kind = loaded ? kind_at(address) : Kind::unknown;
  if (kind == Kind::unknown && hint == MemoryKind::cuda) {
    throw_bad_address(address, "is not CUDA memory, or has been freed");
  }
  if (kind == Kind::unknown && loaded && !readable_stretches.holds(address)) {
    throw_bad_address(address, "is neither the host's nor a GPU's; it may have been freed");
  }
  if (kind == Kind::managed) note_managed(address, ready_now);
  if (kind != Kind::device) return std::nullopt;
  readable_stretches.forget(address);
  require_all_calls();

  const auto [owner, ordinal, id, base, bytes, has_handle, pool] = attributes_of(
      address, Attribute::context, Attribute::device_ordinal, Attribute::buffer_id,
      Attribute::range_start, Attribute::range_size, Attribute::has_legacy_handle, Attribute::pool);
  device::Allocation found{.device = static_cast<int>(ordinal)};
  const abi::Context primary = context(found.device);
  const abi::Context own = owner != 0 ? reinterpret_cast<abi::Context>(owner) : primary;
  found.context = reinterpret_cast<std::uintptr_t>(own);
  found.ordinary = own == primary;
  if (ready_now) make_copies_synchronous(address, own, has_handle != 0 && pool == 0);
  if (has_handle == 0 && pool == 0) {
    if (buffer.size() > UINT64_MAX - address) throw_bad_address(address, overruns);
    const Scope scope(own);
    follow_pieces(*this, found, address, address + buffer.size());
    return found;
  }
  if (!wire::RailKey{.base = base, .length = bytes}.covers(address, buffer.size())) {
    throw_bad_address(address, overruns);
  }
  found.base = base;
  found.bytes = bytes;
  found.identity = id;
  found.pieces.push_back({.base = base, .id = id});
  found.sharing = pool == 0 ? device::Sharing::handle : device::Sharing::none;
  return found;
}

}  // namespace polyrail::cuda
