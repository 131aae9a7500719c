#include "anchor.h"

#include "buffers.h"

namespace polyrail::python {
namespace {

// A C property of a type, which is read with no look-up and whatever a subclass has put over it.
class Property {
 public:
  Property(nb::handle type, const char* name) : descriptor_(nb::getattr(type, name).release()) {}

  nb::object operator()(nb::handle object) const {
    return checked(
        Py_TYPE(descriptor_.ptr())->tp_descr_get(descriptor_.ptr(), object.ptr(), nullptr));
  }

 private:
  nb::handle descriptor_;
};

nb::handle array_type;  // null until an array has been seen

// Gives None if the object leads no further.
nb::object object_under(nb::handle object, bool is_array) {
  if (is_array) {
    static const Property base(array_type, "base");
    return base(object);
  }
  if (PyMemoryView_Check(object.ptr())) {
    static const Property exporter(&PyMemoryView_Type, "obj");
    return exporter(object);
  }
  static const nb::handle pointer_type = nb::type<Pointer>();
  return object.type().is(pointer_type) && nb::inst_ready(object)
             ? nb::inst_ptr<Pointer>(object)->owner
             : nb::none();
}

}  // namespace

bool is_numpy_array(nb::handle object) {
  if (object.type().is(array_type)) return true;
  if (PyMemoryView_Check(object.ptr())) return false;
  if (!array_type) array_type = ancestor_named(object, "numpy.ndarray");
  return array_type && is_instance(object, array_type);
}

bool holds_objects(nb::handle array) {
  if (!is_numpy_array(array)) {
    const nb::object type = nb::getattr(array, "dtype", nb::none());
    return nb::getattr(type, "hasobject", nb::none()).is(Py_True);
  }
  static const Property type_of(array_type, "dtype");
  const nb::object type = type_of(array);
  static const Property has_object(type.type(), "hasobject");
  return has_object(type).is(Py_True);
}

void Anchor::hold_owner(nb::handle buffer) {
  nb::object owner = nb::borrow(buffer);
  bool is_array = false;
  while (true) {
    is_array = is_numpy_array(owner);
    nb::object under = object_under(owner, is_array);
    if (under.is_none()) break;
    owner = std::move(under);
  }
  if (is_array) {
    // Even resize(refcheck=False) refuses an array that has a weak reference.
    claim_ = checked(PyWeakref_NewRef(owner.ptr(), nullptr));
  } else if (owner.is(buffer)) {
    return;
  } else if (is_torch_tensor(owner)) {
    storage.take(TorchTensor(owner));
  } else if (PyObject_CheckBuffer(owner.ptr()) != 0 &&
             PyObject_GetBuffer(owner.ptr(), &export_, PyBUF_FULL_RO) != 0) {
    export_.obj = nullptr;
    PyErr_Clear();  // a Pointer's owner need not have any memory to export
  }
}

}  // namespace polyrail::python
