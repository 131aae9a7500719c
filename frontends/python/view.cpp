// Takes one object's memory: by the buffer protocol, by DLPack, or from a Pointer.
#include <climits>
#include <optional>

#include "buffers.h"
#include "dlpack.h"

namespace polyrail::python {
namespace {

[[noreturn]] void refuse(PyObject* kind, const char* name, const std::string& why) {
  fail(kind, std::string(name) + " " + why);
}

[[noreturn]] void refuse_gaps(const char* name) {
  refuse(PyExc_ValueError, name,
         "is not C-contiguous, and polyrail makes no copy. Pass a contiguous one, or move pages");
}

[[noreturn]] void refuse_hollow(const char* name) {
  refuse(PyExc_ValueError, name, "has no memory of its own");
}

// `format` is one of the struct module, where the names of fields stand between colons.
bool names_objects(std::string_view format) {
  bool in_name = false;
  for (const char letter : format) {
    if (letter == ':') in_name = !in_name;
    if (letter == 'O' && !in_name) return true;
  }
  return false;
}

View::Number number_of(std::string_view format) {
  if (format.size() == 2 && (format[0] == '@' || format[0] == '=' || format[0] == '<')) {
    format.remove_prefix(1);
  }
  switch (format.size() == 1 ? format[0] : '\0') {
    case 'i':
    case 'l':
    case 'q':
    case 'n':
      return View::Number::signed_integer;
    case 'I':
    case 'L':
    case 'Q':
    case 'N':
      return View::Number::unsigned_integer;
    default:
      return View::Number::other;
  }
}

// A producer is what a type of tensor offers. The last one is remembered, and its type kept alive
// for that.
struct Producer {
  nb::handle type;
  const dlpack::Exchange* exchange = nullptr;
};

Producer producer_of(nb::handle type) {
  static Producer last;
  if (type.is(last.type)) [[likely]]
    return last;
  Producer found{.type = type};
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (constexpr const char* name = "dlpack_exchange_api"; PyCapsule_IsValid(capsule.ptr(), name)) {
    found.exchange = static_cast<dlpack::Exchange*>(PyCapsule_GetPointer(capsule.ptr(), name));
    while (found.exchange != nullptr && found.exchange->version.major != 1) {
      found.exchange = found.exchange->previous;
    }
  }
  type.inc_ref();
  std::exchange(last, found).type.dec_ref();
  return found;
}

// On a GPU, the producer also makes the legacy default stream wait for the tensor.
nb::object capsule_of(nb::handle object) {
  const nb::dict keywords;
  if (nb::hasattr(object, "__dlpack_device__")) {
    const nb::object device = call_in(object, "__dlpack_device__");
    const std::uint64_t type = natural(nb::object(device[0]), "a DLPack device's type");
    if (type == dlpack::cuda || type == dlpack::cuda_managed) {
      keywords["stream"] = dlpack::legacy_stream;
    }
  }
  const nb::object method = object.attr("__dlpack__");
  nb::dict newer;
  newer.update(keywords);
  newer["max_version"] = nb::make_tuple(1, 1);
  newer["copy"] = false;
  try {
    return call(method, nb::tuple(), newer);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return call(method, nb::tuple(), keywords);
}

}  // namespace

View::~View() { release_export(); }

void View::release_export() noexcept {
  if (tensor_ != nullptr && tensor_->deleter != nullptr) tensor_->deleter(tensor_);
  tensor_ = nullptr;
  keeper_.reset();
}

// The owner of a Pointer stays hidden. In a cycle, its finaliser could free the memory before a
// region over it had been revoked.
int View::traverse(visitproc visit, void* arg) const {
  if (nb::isinstance<Pointer>(object_)) return 0;
  Py_VISIT(object_.ptr());
  Py_VISIT(buffer_.obj);
  return 0;
}

void View::take(nb::handle object, Use use, const char* name) {
  object_ = nb::borrow(object);
  if (PyObject_CheckBuffer(object.ptr()) == 0 || !take_buffer(use, name)) {
    static const nb::handle pointer_type = nb::type<Pointer>();
    if (object.type().is(pointer_type) && nb::inst_ready(object)) {
      bytes = nb::inst_ptr<Pointer>(object)->bytes;
      kind = MemoryKind::detect;
    } else {
      take_tensor(name);
    }
  }
  if (use == Use::write && !writable) {
    refuse(PyExc_ValueError, name, "is read-only, but would be written to");
  }
  if (use != Use::inspect) anchor_.take(object);
}

// Gives false if DLPack may do better, as for an array on a GPU.
bool View::take_buffer(Use use, const char* name) {
  bool has_objects = false;
  // Plain bytes have no format to check and no gaps. NumPy is slow to spell a format out, and its
  // dtype tells as much.
  const bool plain = is_plain_bytes(object_);
  const bool wants_format = !plain && (use == Use::inspect || !is_numpy_array(object_));
  if (plain) {
    if (PyObject_GetBuffer(object_.ptr(), &buffer_, PyBUF_SIMPLE) != 0) throw nb::python_error();
  } else if (wants_format && PyObject_GetBuffer(object_.ptr(), &buffer_, PyBUF_RECORDS_RO) == 0) {
    const std::string_view format = buffer_.format != nullptr ? buffer_.format : "B";
    has_objects = names_objects(format);
    number = number_of(format);
  } else {
    // No format stands for bfloat16, float8 or dates.
    if (wants_format) PyErr_Clear();
    if (PyObject_GetBuffer(object_.ptr(), &buffer_, PyBUF_STRIDES) != 0) {
      buffer_.obj = nullptr;
      nb::python_error refusal;
      if (nb::hasattr(object_, "__dlpack__")) return false;
      refusal.restore();
      throw nb::python_error();
    }
    has_objects = holds_objects(object_);
  }
  if (has_objects) refuse(PyExc_TypeError, name, "holds Python objects, which are only pointers");
  if (!plain && PyBuffer_IsContiguous(&buffer_, 'C') == 0) refuse_gaps(name);
  bytes = {static_cast<std::byte*>(buffer_.buf), static_cast<std::size_t>(buffer_.len)};
  writable = buffer_.readonly == 0;
  number_bytes = static_cast<std::size_t>(buffer_.itemsize);
  dimensions = buffer_.ndim;
  return true;
}

void View::take_tensor(const char* name) {
  std::optional<TorchTensor> torch;
  if (is_torch_tensor(object_)) require_plain_tensor(torch.emplace(object_), name);
  exchange_ = producer_of(object_.type()).exchange;
  if (exchange_ != nullptr) {
    if (exchange_->export_tensor(object_.ptr(), &tensor_) != 0) {
      nb::python_error cause;
      nb::raise_from(cause, PyExc_TypeError, "%s is not a dense tensor in memory", name);
    }
    describe(tensor_->tensor, tensor_->flags, name);
  } else if (nb::hasattr(object_, "__dlpack__")) {
    // The capsule is left unused, so it is its own destructor that releases the tensor.
    keeper_ = capsule_of(object_);
    const auto inside = [&](const char* label) {
      return PyCapsule_IsValid(keeper_.ptr(), label) ? PyCapsule_GetPointer(keeper_.ptr(), label)
                                                     : nullptr;
    };
    const auto* const versioned = static_cast<dlpack::Versioned*>(inside("dltensor_versioned"));
    if (versioned != nullptr && versioned->version.major == 1) {
      describe(versioned->tensor, versioned->flags, name);
    } else if (const auto* const old = static_cast<dlpack::Unversioned*>(inside("dltensor"))) {
      describe(old->tensor, 0, name);
    } else {
      refuse(PyExc_TypeError, name, "has a __dlpack__() that gives no tensor of DLPack 0 or 1");
    }
  } else {
    refuse(PyExc_TypeError, name,
           "must have the buffer protocol or DLPack, or be a Pointer, not " + class_of(object_));
  }
  if (torch) hold_storage(*torch, name);
}

// PyTorch's export holds the tensor, which lets go of its memory in `tensor.data = other`. And a
// view still has an address once its storage was resized to nothing, as sharded training does.
void View::hold_storage(TorchTensor tensor, const char* name) {
  anchor_.storage.take(tensor);
  if (!bytes.empty() && !anchor_.storage.contains(bytes)) refuse_hollow(name);
  release_export();  // it would hide a cycle through the tensor from the garbage collector
}

template <typename Tensor>
void View::describe(const Tensor& tensor, std::uint64_t flags, const char* name) {
  if ((flags & dlpack::copied) != 0) refuse(PyExc_ValueError, name, "was exported as a copy");
  const std::int32_t device = tensor.device.device_type;
  const bool on_gpu = device == dlpack::cuda || device == dlpack::cuda_managed;
  if (!on_gpu && device != dlpack::cpu && device != dlpack::cuda_host) {
    refuse(PyExc_ValueError, name,
           "is in neither host nor CUDA memory, but on DLPack device " + std::to_string(device));
  }
  const auto code = static_cast<dlpack::Code>(tensor.dtype.code);

  std::size_t count = 1;
  bool has_gaps = false;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    has_gaps |= tensor.strides != nullptr && tensor.shape[axis] != 1 &&
                static_cast<std::size_t>(tensor.strides[axis]) != count;
    count *= static_cast<std::size_t>(tensor.shape[axis]);
  }
  std::size_t bits = std::size_t{tensor.dtype.bits} * tensor.dtype.lanes;
  if ((flags & dlpack::padded) != 0) bits = (bits + CHAR_BIT - 1) / CHAR_BIT * CHAR_BIT;
  writable = (flags & dlpack::read_only) == 0;
  dimensions = tensor.ndim;
  number_bytes = bits / CHAR_BIT;
  if (tensor.dtype.lanes == 1 && code == dlpack::Code::Int) number = Number::signed_integer;
  if (tensor.dtype.lanes == 1 && code == dlpack::Code::UInt) number = Number::unsigned_integer;
  if (count == 0) return;

  if (has_gaps) refuse_gaps(name);
  if (tensor.data == nullptr) refuse_hollow(name);
  bytes = {static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
           (count * bits + CHAR_BIT - 1) / CHAR_BIT};
  if (on_gpu) {
    kind = device == dlpack::cuda ? MemoryKind::cuda : MemoryKind::detect;
    gpu = tensor.device.device_id;
  }
}

CudaStream View::current_stream() const {
  void* stream = nullptr;
  if (exchange_ == nullptr) {
    capsule_of(object_);  // for its effect on the legacy stream
  } else if (exchange_->current_stream(dlpack::cuda, gpu, &stream) != 0) {
    throw nb::python_error();
  }
  return CudaStream(stream);
}

}  // namespace polyrail::python
