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
nb::object object_under(nb::handle object) {
  if (is_numpy_array(object)) {
    static const Property base(array_type, "base");
    return base(object);
  }
  if (PyMemoryView_Check(object.ptr())) return object.attr("obj");
  static const nb::handle pointer_type = nb::type<Pointer>();
  return object.type().is(pointer_type) ? nb::cast<const Pointer&>(object).owner : nb::none();
}

}  // namespace

bool is_numpy_array(nb::handle object) {
  if (object.type().is(array_type)) return true;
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
  while (true) {
    nb::object under = object_under(owner);
    if (under.is_none()) break;
    owner = std::move(under);
  }
  if (is_numpy_array(owner)) {
    // Even resize(refcheck=False) refuses an array that has a weak reference.
    claim_ = checked(PyWeakref_NewRef(owner.ptr(), nullptr));
  } else if (owner.is(buffer)) {
    return;
  } else if (is_torch_tensor(owner)) {
    storage.take(owner);
  } else if (PyObject_CheckBuffer(owner.ptr()) != 0) {
    claim_ = nb::steal(PyMemoryView_FromObject(owner.ptr()));
    if (!claim_) PyErr_Clear();  // a Pointer's owner need not have any memory to export
  }
}

}  // namespace polyrail::python
