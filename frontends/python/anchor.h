// Keeps the object that owns a buffer's memory from moving or unmapping it. An export of the buffer
// is not enough: NumPy ignores those of an array, and holds none of the object under an array.
#pragma once

#include "base/immovable.h"
#include "storage.h"

namespace polyrail::python {

inline bool is_plain_bytes(nb::handle object) noexcept {
  return PyBytes_CheckExact(object.ptr()) || PyByteArray_CheckExact(object.ptr());
}

// NumPy is never imported for these.
bool is_numpy_array(nb::handle object);
bool holds_objects(nb::handle array);

// What PyObject_GetBuffer() fills in. The other fields are set only with `obj`. It never moves,
// because an exporter may point into it.
struct Export : Py_buffer, Immovable {
  Export() noexcept { obj = nullptr; }
  ~Export() {
    if (obj != nullptr) PyBuffer_Release(this);
  }
};

class Anchor {
 public:
  // Follows arrays, memoryviews and Pointers down to the owner, and holds that. Call it only once.
  void take(nb::handle buffer) {
    if (!storage && !is_plain_bytes(buffer)) hold_owner(buffer);
  }

  StorageHold storage;

 private:
  void hold_owner(nb::handle buffer);

  nb::object claim_;  // a weak reference, if the owner is an array
  Export export_;     // of any other owner
};

}  // namespace polyrail::python
