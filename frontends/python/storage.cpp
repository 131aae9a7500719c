#include "storage.h"

#include <bit>
#include <unordered_map>

#include "base/bytes.h"
#include "binding.h"

namespace polyrail::python {
namespace {

// Offsets in a c10::StorageImpl, and for the last two in a c10::TensorImpl.
struct Offsets {
  std::size_t data;
  std::size_t context;
  std::size_t size;
  std::size_t resizable;
  std::size_t keys;
  std::size_t storage;
};

struct Torch {
  nb::handle module;  // polyrail._torch
  std::optional<Offsets> offsets;
  std::vector<std::uint64_t> plain_keys;  // sets of dispatch keys that have been found harmless
};

struct Custody {
  nb::object storage;  // while it has users
  std::size_t users = 0;
  std::size_t movers = 0;
  bool was_resizable = false;
  // The allocation, if it was taken out of the storage's context. PyTorch then cannot free it, and
  // refuses a lazy clone, after which the storage would move at its next write.
  void* allocation = nullptr;
};

// The table is never destroyed, since a hold may outlive static objects.
std::unordered_map<std::byte*, Custody>& custodies() {
  static auto* const all = new std::unordered_map<std::byte*, Custody>();
  return *all;
}

Torch& pytorch() {
  static auto* const found = new Torch();
  if (found->module) [[likely]]
    return *found;
  nb::object module = import_late("polyrail._torch");
  if (const nb::object offsets = module.attr("OFFSETS"); !offsets.is_none()) {
    const auto of = [&](const char* field) { return natural(nb::getattr(offsets, field), field); };
    found->offsets = {of("data"),      of("context"), of("size"),
                      of("resizable"), of("keys"),    of("storage")};
  }
  found->module = module.release();
  return *found;
}

// Gives the C++ object behind a tensor or a storage.
std::byte* fields_of(nb::handle object) {
  static const nb::handle name = interned("_cdata");
  return std::bit_cast<std::byte*>(natural(nb::getattr(object, name), "_cdata"));
}

void seize(std::byte* fields, const Offsets& at, Custody& custody) noexcept {
  custody.was_resizable = load<bool>(fields + at.resizable);
  store(fields + at.resizable, false);
  // Any other context is an object that PyTorch goes on using, and that rules lazy clones out.
  if (void* const data = load<void*>(fields + at.data); data == load<void*>(fields + at.context)) {
    custody.allocation = data;
    store<void*>(fields + at.context, nullptr);
  }
}

// Gives false if native code has given the storage other memory in spite of the hold.
bool return_allocation(std::byte* fields, const Offsets& at, Custody& custody) noexcept {
  void* const allocation = std::exchange(custody.allocation, nullptr);
  if (allocation == nullptr) return true;
  if (load<void*>(fields + at.data) != allocation || load<void*>(fields + at.context) != nullptr) {
    return false;
  }
  store(fields + at.context, allocation);
  return true;
}

bool restore(std::byte* fields, const Offsets& at, Custody& custody) noexcept {
  if (!return_allocation(fields, at, custody)) return false;
  store(fields + at.resizable, custody.was_resizable);
  return true;
}

bool is_in_use(nb::handle storage) {
  const auto found = custodies().find(fields_of(storage));
  return found != custodies().end() && found->second.users != 0;
}

bool begin_move(nb::handle storage) {
  Custody& custody = custodies()[fields_of(storage)];
  if (custody.users != 0) return false;
  ++custody.movers;
  return true;
}

void end_move(nb::handle storage) {
  const auto found = custodies().find(fields_of(storage));
  if (found != custodies().end() && --found->second.movers == 0) custodies().erase(found);
}

void return_allocation_to(nb::handle storage) {
  const std::optional<Offsets>& at = pytorch().offsets;
  const auto found = custodies().find(fields_of(storage));
  if (at && found != custodies().end()) return_allocation(found->first, *at, found->second);
}

// PyTorch has marked the storage as never to be resized, which the end of a hold must not undo.
void fix_size(nb::handle storage) {
  const std::optional<Offsets>& at = pytorch().offsets;
  std::byte* const fields = fields_of(storage);
  if (at) store(fields + at->resizable, false);  // a hold may have ended since the mark
  const auto found = custodies().find(fields);
  if (found != custodies().end()) found->second.was_resizable = false;
}

// This runs in a forked child, which none of its parent's transfers and regions can reach.
void restore_all() {
  for (auto& [fields, custody] : std::exchange(custodies(), {})) {
    const std::optional<Offsets>& at = pytorch().offsets;
    if (at && custody.users != 0) restore(fields, *at, custody);
    custody.storage.release();  // the holds that the child has inherited still point into it
  }
}

}  // namespace

bool is_torch_tensor(nb::handle object) {
  static nb::handle tensor_type;
  if (!tensor_type) {
    tensor_type = ancestor_named(object, "torch._C.TensorBase");
    if (!tensor_type) tensor_type = ancestor_named(object, "torch._C._TensorBase");  // before 2.2
  }
  return tensor_type && is_instance(object, tensor_type);
}

TorchTensor::TorchTensor(nb::handle its_object) : object(its_object), fields(fields_of(object)) {}

// PyTorch's own questions, such as is_neg(), release the interpreter's lock. The dispatch keys
// decide their answers, so each set of keys is looked into only once.
void require_plain_tensor(TorchTensor tensor, const char* name) {
  Torch& torch = pytorch();
  if (!torch.offsets) {
    fail(Status::unsupported,
         "polyrail cannot keep this release of PyTorch from moving a tensor's memory. Update "
         "polyrail, or pass Pointer(tensor.data_ptr(), tensor.nbytes, owner=tensor)");
  }
  const auto keys = load<std::uint64_t>(tensor.fields + torch.offsets->keys);
  if (std::ranges::find(torch.plain_keys, keys) != torch.plain_keys.end()) [[likely]]
    return;
  call_in(torch.module, "require_plain", tensor.object, name);
  torch.plain_keys.push_back(keys);
}

void StorageHold::take(TorchTensor tensor) {
  static const nb::handle get_storage = interned("untyped_storage");
  const std::optional<Offsets>& at = pytorch().offsets;
  if (!at) return;
  const auto held = custodies().find(load<std::byte*>(tensor.fields + at->storage));
  if (held != custodies().end() && held->second.users != 0) {
    ++held->second.users;
    fields_ = held->first;
    return;
  }
  nb::object storage = ask(tensor.object, get_storage);
  std::byte* const fields = fields_of(storage);
  Custody& custody = custodies()[fields];
  if (custody.movers != 0) {
    fail(PyExc_ValueError,
         "another thread is moving the tensor's memory, as a multiprocessing queue does. Call "
         "share_memory_() on the tensor first");
  }
  fields_ = fields;
  if (custody.users++ != 0) return;
  seize(fields, *at, custody);
  custody.storage = std::move(storage);
}

bool StorageHold::contains(ConstBytes bytes) const noexcept {
  const std::optional<Offsets>& at = pytorch().offsets;
  if (!at || fields_ == nullptr) return false;
  const auto start = load<std::uintptr_t>(fields_ + at->data);
  const auto size = load<std::size_t>(fields_ + at->size);
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(bytes.data()) - start;
  return start != 0 && offset <= size && bytes.size() <= size - offset;
}

void StorageHold::let_go() noexcept {
  const std::optional<Offsets>& at = pytorch().offsets;
  const auto found = custodies().find(fields_);
  if (!at || birth_.inherited() || found == custodies().end() || --found->second.users != 0) return;
  const bool intact = restore(fields_, *at, found->second);
  const nb::object last = std::move(found->second.storage);  // freeing it may run any code
  custodies().erase(found);
  if (!intact) call_quietly(modules.process, "warn_of_moved_storage");
}

void bind_storage(nb::module_& module) {
  define(module, "_is_in_use", is_in_use);
  define(module, "_begin_move", begin_move);
  define(module, "_end_move", end_move);
  define(module, "_return_allocation", return_allocation_to);
  define(module, "_fix_size", fix_size);
  define(module, "_restore_storages", restore_all);
}

}  // namespace polyrail::python
