// Keeps PyTorch from moving or freeing a tensor's memory while polyrail uses it.
//
// PyTorch has no call for that, and the extension is not built against any one release of it. So
// polyrail/_torch.py finds a few fields of its C++ objects by experiment, and this changes two of
// them for as long as a storage is held. All of it needs the interpreter's lock.
#pragma once

#include <polyrail/operation.h>

#include "base/immovable.h"
#include "interpreter.h"

namespace polyrail::python {

bool is_torch_tensor(nb::handle object);

// A tensor, and its c10::TensorImpl.
struct TorchTensor {
  explicit TorchTensor(nb::handle its_object);

  nb::handle object;
  const std::byte* fields;
};

// Throws if the tensor's bytes are not its values, as with a conjugate view. `name` is the
// argument's, for the error.
void require_plain_tensor(TorchTensor tensor, const char* name);

// While a storage has one of these, resizing, sharing or lazily cloning it raises.
class StorageHold : Immovable {
 public:
  StorageHold() = default;
  ~StorageHold() {
    if (fields_ != nullptr) let_go();
  }

  // Holds the tensor's storage, unless require_plain_tensor() refuses this release of PyTorch. Call
  // it only once.
  void take(TorchTensor tensor);
  explicit operator bool() const noexcept { return fields_ != nullptr; }
  [[nodiscard]] bool contains(ConstBytes bytes) const noexcept;

 private:
  void let_go() noexcept;

  std::byte* fields_ = nullptr;  // its c10::StorageImpl
  Birth birth_;
};

}  // namespace polyrail::python
