// Contexts and their memory: Pointer, Memory and Region.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <bit>
#include <list>

#include "binding.h"

namespace polyrail::python {
namespace {

using namespace nb::literals;

// How long a dropped region waits to fall quiet. Only a stopped peer takes longer.
constexpr Duration dropped_patience = std::chrono::milliseconds(100);

struct Unfenced {
  std::shared_ptr<const Buffers> buffers;
  Region region;
};

// Keeps dropped regions that a stopped peer may still write to. So the list is never destroyed.
std::list<Unfenced>& unfenced_regions() {
  static auto* const all = new std::list<Unfenced>();
  return *all;
}

void make_context(Context* self, std::optional<std::string> rails, std::optional<bool> strict,
                  nb::handle peer_timeout, nb::handle spin) {
  Config config{.rails = std::move(rails), .strict = strict};
  if (!peer_timeout.is_none()) config.peer_timeout = duration(peer_timeout, "peer_timeout");
  if (!spin.is_none()) config.spin = duration(spin, "spin");
  const nb::object level = call_in(modules.process, "open_log");
  if (!level.is_none()) config.log = static_cast<LogLevel>(natural(level, "a log level"));
  new (self) Context(config);
}

nb::object default_context() {
  static nb::handle context;
  static Birth birth;
  if (!context || birth.inherited()) {
    nb::object made = call(nb::type<Context>(), nb::tuple());
    // Another thread may have made one meanwhile.
    if (!context || birth.inherited()) context = made.release();
    birth = {};
  }
  return nb::borrow(context);
}

nb::list rails_of(const Context& context) {
  nb::list all;
  for (const RailInfo& rail : context.rails()) {
    all.append(
        call_in(modules.records, "RailInfo", text(rail.name), rail.available, text(rail.detail)));
  }
  return all;
}

nb::dict settings_of(const Context& context) {
  nb::dict all;
  for (const SettingInfo& setting : context.settings()) {
    all[setting.name.c_str()] = text(setting.value);
  }
  return all;
}

void make_pointer(Pointer* self, nb::handle address, nb::handle nbytes, nb::handle owner) {
  const std::uint64_t start = natural(address, "address");
  const std::uint64_t size = natural(nbytes, "nbytes");
  if ((start == 0 && size != 0) || size > PTRDIFF_MAX || start + size < start) {
    fail(PyExc_ValueError, "the address is null, or the memory runs past the last address");
  }
  new (self) Pointer{{reinterpret_cast<std::byte*>(start), size}, nb::borrow(owner)};
}

// An owner often keeps its own Pointer, so the collector has to see the way back.
int visit_pointer(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Pointer>(self)->owner.ptr());
  return 0;
}

int view_memory(PyObject* self, Py_buffer* view, int flags) {
  const Bytes bytes = nb::inst_ready(self) ? nb::inst_ptr<Memory>(self)->bytes() : Bytes();
  return PyBuffer_FillInfo(view, self, bytes.data(), std::ssize(bytes), 0, flags);
}

Memory allocate(nb::handle nbytes, nb::handle context) {
  const std::size_t size = natural(nbytes, "nbytes");
  const nb::object chosen = context_or_default(context);
  const Context& owner = nb::cast<const Context&>(chosen);
  free_quiet_buffers();
  const WithoutGil unlocked;
  return owner.allocate(size);
}

Access access_of(const std::string& letters) {
  if (letters == "rw") return Access::read_write;
  if (letters == "r") return Access::read;
  if (letters == "w") return Access::write;
  if (letters.empty()) return Access::none;
  fail(PyExc_ValueError, R"(access must be "r", "w", "rw" or "")");
}

RegionObject expose(nb::handle buffer, const std::string& letters, nb::handle context) {
  const Access access = access_of(letters);
  const bool written = access == Access::write || access == Access::read_write;
  auto buffers = std::make_shared<Buffers>();
  buffers->take(buffer, written ? Use::write : Use::read, "buffer");
  const std::vector<Bytes> parts = buffers->parts<Bytes>();
  free_quiet_buffers();
  buffers->finish_streams();  // or their work could overwrite a peer's, or come after its read

  RegionObject made;
  made.context = context_or_default(context);
  const Context& owner = nb::cast<const Context&>(made.context);
  made.bytes = buffers->size();
  {
    const WithoutGil unlocked;  // the CUDA driver may take long
    made.region = owner.expose(parts, access, {.memory = buffers->kind()});
  }
  made.buffers = std::move(buffers);
  return made;
}

// Waits no longer than it must: taking the interpreter's lock back can cost milliseconds.
void revoke(RegionObject& self, Duration timeout) {
  Status status = self.region.revoke({});
  const auto quiet = [&](Duration slice) {
    status = self.region.revoke(slice);
    return status != Status::unfenced;
  };
  if (status == Status::unfenced) wait_interruptibly(timeout, quiet);
  check(status);
  self.buffers.reset();
}

// A buffer may keep its own region. The collector finalises that first, which revokes it.
int visit_region(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  const std::shared_ptr<const Buffers>& buffers = nb::inst_ptr<RegionObject>(self)->buffers;
  if (buffers.use_count() != 1) return 0;
  for (const View& view : buffers->views()) {
    if (const int result = view.traverse(visit, arg); result != 0) return result;
  }
  return 0;
}

void finalise_region(PyObject* self) {
  if (nb::inst_ready(self)) nb::inst_ptr<RegionObject>(self)->let_go();
}

void bind_region(nb::module_& module) {
  static const PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(visit_region)},
                                      {Py_tp_finalize, reinterpret_cast<void*>(finalise_region)},
                                      {}};
  Class<RegionObject>(module, "Region", nb::type_slots(slots))
      .property("key", [](const RegionObject& self) { return to_bytes(self.region.key()); })
      .property("nbytes", [](const RegionObject& self) { return self.bytes; })
      .method(
          "revoke",
          [](RegionObject& self, nb::handle timeout) {
            revoke(self, duration(timeout, "timeout"));
          },
          "timeout"_a = nb::none())
      .context_manager([](RegionObject& self, nb::handle /*raised*/) {
        // A forked child leaves its parent's blocks too.
        if (self.region.revoke({}) != Status::forked) revoke(self, no_limit);
      });
  define(module, "expose", expose, "buffer"_a.none(), "access"_a = "rw", nb::kw_only(),
         "context"_a = nb::none());
}

}  // namespace

void RegionObject::let_go() {
  std::shared_ptr<const Buffers> kept = std::move(buffers);
  if (!kept || region.revoke({}) != Status::unfenced) return;
  if (const WithoutGil unlocked; region.revoke(dropped_patience) != Status::unfenced) return;
  unfenced_regions().push_back({.buffers = std::move(kept), .region = std::move(region)});
}

void free_quiet_buffers() {
  std::list<Unfenced> taken;  // freeing may run code that comes back here
  taken.swap(unfenced_regions());
  taken.remove_if([](Unfenced& each) { return each.region.revoke({}) != Status::unfenced; });
  unfenced_regions().splice(unfenced_regions().end(), taken);
  free_quiet_endpoints();
}

nb::object context_or_default(nb::handle context) {
  if (context.is_none()) return default_context();
  if (!nb::isinstance<Context>(context) || !nb::inst_ready(context)) {
    fail(PyExc_TypeError, "context must be a Context or None, not " + class_of(context));
  }
  return nb::borrow(context);
}

void bind_memory(nb::module_& module) {
  Class<Context>(module, "Context")
      .method("__init__", make_context, nb::kw_only(), "rails"_a = nb::none(),
              "strict"_a = nb::none(), "peer_timeout"_a = nb::none(), "spin"_a = nb::none())
      .method("rails", rails_of)
      .method("settings", settings_of);
  define(module, "default_context", default_context);

  static const PyType_Slot pointer_slots[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(visit_pointer)}, {}};
  Class<Pointer>(module, "Pointer", nb::type_slots(pointer_slots))
      .method("__init__", make_pointer, "address"_a, "nbytes"_a, nb::kw_only(),
              "owner"_a = nb::none())
      .property(
          "address",
          [](const Pointer& self) { return std::bit_cast<std::uintptr_t>(self.bytes.data()); })
      .property("nbytes", [](const Pointer& self) { return self.bytes.size(); });

  static const PyType_Slot memory_slots[] = {
      {Py_bf_getbuffer, reinterpret_cast<void*>(view_memory)}, {}};
  Class<Memory>(module, "Memory", nb::type_slots(memory_slots), nb::is_weak_referenceable())
      .method("__len__", [](const Memory& self) { return self.bytes().size(); });
  define(module, "allocate", allocate, "nbytes"_a, nb::kw_only(), "context"_a = nb::none());

  bind_region(module);
}

}  // namespace polyrail::python
