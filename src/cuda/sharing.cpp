// Lets another process map our GPU memory, and maps another's: by a handle, or for VMM memory by a
// descriptor for each piece.
#include <fcntl.h>

#include "cuda/copier.h"
#include "cuda/locating.h"
#include "memory/walk.h"
#include "os/standard_descriptors.h"

namespace polyrail::cuda {
namespace {

// Holds our reference to a piece's memory. A mapping or a descriptor outlives the reference.
struct Physical : Immovable {
  Physical() = default;
  ~Physical() {
    if (held) calls().release_physical(handle);
  }

  abi::Physical handle = 0;
  bool held = false;
};

// The driver is not called under the lock that holds a fork off, so a child may inherit the
// descriptor before it is adopted.
os::Fd adopt_exported(int exported) noexcept {
  ::fcntl(exported, F_SETFD, FD_CLOEXEC);
  return os::Fd::open([&] { return exported; });
}

os::Fd export_piece(const Piece& piece) {
  Physical physical;
  must(calls().retain_physical, &physical.handle, memory::pointer_to(piece.base));
  physical.held = true;
  int exported = -1;
  must(calls().export_physical, &exported, physical.handle, abi::posix_descriptor, 0);
  os::Fd file = adopt_exported(exported);
  if (!file) os::throw_error("cannot keep the descriptor of GPU memory");
  return file;
}

// Makes the call, and tries again without the idle mappings if it finds no room. Idle mappings take
// room too, and a mapping of memory that its owner has freed can be in the way.
template <typename... Parameters>
void must_find_room(device::HandleCache& cache, const abi::Call<Parameters...>& call,
                    std::type_identity_t<Parameters>... arguments) {
  abi::Result result = call(arguments...);
  if ((result == abi::result::already_mapped || result == abi::result::out_of_memory) &&
      cache.evict_idle()) {
    result = call(arguments...);
  }
  if (result != abi::result::success) throw failure_of(call.symbol, result);
}

struct OpenHandle final : device::Mapping {
  explicit OpenHandle(abi::Context in) noexcept : context(in) {}
  ~OpenHandle() override {
    if (address == 0) return;
    const Scope scope(context, std::nothrow);
    calls().close_handle(address);
  }

  abi::Context context;
};

struct MappedRun final : device::Mapping {
  MappedRun(abi::Context in, std::uint64_t length) noexcept : context(in), bytes(length) {}
  ~MappedRun() override {
    if (address == 0) return;
    const Scope scope(context, std::nothrow);
    for (const Piece& piece : pieces) calls().unmap(piece.base, piece.bytes);
    calls().free_range(address, bytes);
  }

  abi::Context context;
  std::uint64_t bytes;
  std::vector<Piece> pieces;
};

class HandleImporter final : public device::Importer {
 public:
  HandleImporter(device::HandleCache& cache, abi::Context context) noexcept
      : cache_(cache), context_(context) {}

  std::unique_ptr<device::Mapping> add(const device::Export& given) override {
    auto mapping = std::make_unique<OpenHandle>(context_);
    const Scope scope(context_);
    abi::Pointer address = 0;
    must_find_room(cache_, calls().open_handle, &address, {given.handle}, abi::lazy_peer_access);
    mapping->address = address;
    return mapping;
  }
  [[nodiscard]] std::uint64_t mapped_bytes() const noexcept override { return 0; }

 private:
  device::HandleCache& cache_;
  abi::Context context_;
};

class RunImporter final : public device::Importer {
 public:
  RunImporter(device::HandleCache& cache, abi::Context context, int device, std::uint64_t bytes)
      : cache_(cache), device_(device), run_(std::make_unique<MappedRun>(context, bytes)) {
    const Scope scope(context);
    abi::Pointer address = 0;
    must_find_room(cache_, calls().reserve_range, &address, bytes, 0, 0, 0);
    run_->address = address;
  }

  std::unique_ptr<device::Mapping> add(const device::Export& given) override {
    const Scope scope(run_->context);
    for (std::size_t i = 0; i < given.files.size(); ++i) map(given.files[i], given.lengths[i]);
    if (mapped_ != run_->bytes) return nullptr;
    const abi::AccessGrant grant{
        .location_type = abi::device_location, .device = device_, .rights = abi::read_and_write};
    must_find_room(cache_, calls().set_access, run_->address, run_->bytes, &grant, 1);
    return std::move(run_);
  }
  [[nodiscard]] std::uint64_t mapped_bytes() const noexcept override { return mapped_; }

 private:
  void map(const os::Fd& file, std::uint64_t bytes) {
    if (!file) {
      throw Error(Status::out_of_resources, "its descriptor did not arrive; see ulimit -n");
    }
    Physical physical;
    must_find_room(cache_, calls().import_physical, &physical.handle,
                   memory::pointer_to(file.get()), abi::posix_descriptor);
    physical.held = true;
    run_->pieces.reserve(std::bit_ceil(run_->pieces.size() + 1));
    must_find_room(cache_, calls().map, run_->address + mapped_, bytes, 0, physical.handle, 0);
    run_->pieces.push_back({.base = run_->address + mapped_, .bytes = bytes});
    mapped_ += bytes;
  }

  device::HandleCache& cache_;
  int device_;
  std::unique_ptr<MappedRun> run_;
  std::uint64_t mapped_ = 0;
};

}  // namespace

device::Export Copier::export_from(const device::Allocation& allocation, std::uint64_t from) {
  // This checks only the first piece. A run is checked in full below.
  verify(allocation, allocation.base + from, allocation.base + from + 1);
  const Scope scope(reinterpret_cast<abi::Context>(allocation.context));
  os::reserve_standard_descriptors();  // the driver may open some, here and below
  device::Export made;
  if (allocation.sharing == device::Sharing::handle) {
    abi::IpcHandle handle{};
    must(calls().get_handle, &handle, allocation.base);
    made.handle = handle.bytes;
    return made;
  }
  while (from < allocation.bytes && made.files.size() < wire::max_granted_pieces) {
    const Piece piece = piece_at(allocation.base + from);
    if (piece.base != allocation.base + from || piece.bytes > allocation.bytes - from) {
      throw_bad_address(piece.base, "was mapped anew while it was posted or exposed");
    }
    made.files.push_back(export_piece(piece));
    made.lengths.push_back(piece.bytes);
    from += piece.bytes;
  }
  if (from < allocation.bytes) return made;
  const auto now =
      locate({memory::pointer_to(allocation.base), allocation.bytes}, MemoryKind::cuda);
  if (now && now->sharing != allocation.sharing) {
    throw Error(Status::device_error, "the driver no longer tells which VMM memory this is");
  }
  if (!now || now->identity != allocation.identity) {
    throw_bad_address(allocation.base, "was mapped anew while it was posted or exposed");
  }
  return made;
}

os::Fd Copier::export_dmabuf(const device::Allocation& allocation, ConstBytes pages) noexcept {
  if (calls().export_range.function == nullptr) return {};
  try {
    const Scope scope(gpus_.context(allocation.device));
    os::reserve_standard_descriptors();
    int exported = -1;
    must(calls().export_range, &exported, memory::address_of(pages.data()), pages.size(),
         abi::dmabuf_descriptor, 0);
    return adopt_exported(exported);
  } catch (const std::exception&) {
    return {};
  }
}

std::unique_ptr<device::Importer> Copier::begin_import(device::Sharing sharing, std::uint64_t bytes,
                                                       int device) {
  os::reserve_standard_descriptors();
  const abi::Context context = gpus_.context(device);
  try {
    gpus_.kernel(device);   // now, so that no later transfer meets the wait
  } catch (const Error&) {  // a transfer that needs it will tell of this
  }
  if (sharing == device::Sharing::handle) {
    return std::make_unique<HandleImporter>(handles(), context);
  }
  return std::make_unique<RunImporter>(handles(), context, device, bytes);
}

}  // namespace polyrail::cuda
