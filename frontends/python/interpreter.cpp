#include "interpreter.h"

#include <pthread.h>
#include <unistd.h>

#include <cmath>
#include <cstring>

namespace polyrail::python {
namespace {

[[noreturn]] void sleep_until_exit() noexcept {
  for (;;) pause();
}

void set_error(Status status, std::string_view detail) {
  const nb::object error =
      call_in(modules.errors, "exception_for", to_string(status), text(detail));
  PyErr_SetObject(error.type().ptr(), error.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*unused*/) {
  // This is the unwinding of a daemon thread, in Python code that did not run under call().
  if (!thrown) sleep_until_exit();
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    if (error.status() == Status::invalid_argument) {
      PyErr_SetObject(PyExc_ValueError, text(error.what()).ptr());
      return;
    }
    try {
      set_error(error.status(), error.what());
    } catch (nb::python_error& interruption) {
      interruption.restore();
    }
  }
}

}  // namespace

Modules modules;

void meet_interpreter() {
  modules = {.importlib = nb::module_::import_("importlib").release(),
             .errors = nb::module_::import_("polyrail._errors").release(),
             .process = nb::module_::import_("polyrail._process").release(),
             .records = nb::module_::import_("polyrail._records").release(),
             .statistics = nb::module_::import_("polyrail._statistics").release()};
  nb::register_exception_translator(translate);
  if (pthread_atfork(nullptr, nullptr, [] { ++Birth::forks; }) != 0) throw std::bad_alloc();
}

nb::object call(nb::handle function, nb::handle arguments, nb::handle keywords) {
  PyObject* result = nullptr;
  try {
    result = PyObject_Call(function.ptr(), arguments.ptr(), keywords.ptr());
  } catch (...) {
    sleep_until_exit();
  }
  return checked(result);
}

nb::object import_late(const char* name) {
  return call_in(modules.importlib, "import_module", name);
}

void raise_later(nb::python_error& error) noexcept {
  if (error.matches(PyExc_Exception)) {
    error.discard_as_unraisable("cleaning up a polyrail object");
    return;
  }
  const auto raise = [](void* pointer) {
    const nb::object exception = nb::steal(static_cast<PyObject*>(pointer));
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
    return -1;
  };
  if (Py_AddPendingCall(raise, error.value().ptr()) == 0) error.value().inc_ref();
}

nb::handle ancestor_named(nb::handle object, const char* name) noexcept {
  for (PyTypeObject* type = Py_TYPE(object.ptr()); type != nullptr; type = type->tp_base) {
    if (std::strcmp(type->tp_name, name) == 0) return nb::handle(type).inc_ref();
  }
  return {};
}

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    sleep_until_exit();
  }
}

void fail(Status status, const std::string& detail) {
  if (status == Status::invalid_argument) {
    fail(PyExc_ValueError, detail.empty() ? "a size or count is beyond polyrail's limits" : detail);
  }
  set_error(status, detail);
  throw nb::python_error();
}

void fail(PyObject* kind, const std::string& message) {
  PyErr_SetObject(kind, text(message).ptr());
  throw nb::python_error();
}

std::string class_of(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

nb::str text(std::string_view bytes) {
  const auto size = static_cast<Py_ssize_t>(bytes.size());
  return nb::borrow<nb::str>(
      checked(PyUnicode_DecodeUTF8(std::to_address(bytes.begin()), size, "replace")));
}

std::uint64_t natural(nb::handle number, const char* name) {
  nb::object converted;
  if (!PyLong_CheckExact(number.ptr())) [[unlikely]] {
    if (PyIndex_Check(number.ptr()) == 0) {
      fail(PyExc_TypeError, std::string(name) + " must be an integer, not " + class_of(number));
    }
    converted = checked(PyNumber_Index(number.ptr()));
    number = converted;
  }
  const std::uint64_t value = PyLong_AsUnsignedLong(number.ptr());
  if (value == UINT64_MAX && PyErr_Occurred() != nullptr) [[unlikely]] {
    PyErr_Clear();
    fail(PyExc_ValueError, std::string(name) + " must be from 0 to 2**64 - 1");
  }
  return value;
}

Duration duration(nb::handle seconds, const char* name) {
  if (seconds.is_none()) return no_limit;
  constexpr std::chrono::duration<double> century = no_limit;
  const double value = PyFloat_AsDouble(seconds.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) {
    if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
    PyErr_Clear();
    fail(PyExc_TypeError, std::string(name) + " must be in seconds, not " + class_of(seconds));
  }
  if (std::isnan(value) || value < 0) {
    fail(PyExc_ValueError, std::string(name) + " must be 0 seconds or more");
  }
  return std::chrono::round<Duration>(std::min(std::chrono::duration<double>(value), century));
}

}  // namespace polyrail::python
