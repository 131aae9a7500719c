// What the binding needs of the interpreter: its lock, signals, exceptions, numbers and forks.
#pragma once

#include <nanobind/nanobind.h>
#include <polyrail/status.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/immovable.h"

namespace polyrail::python {

namespace nb = nanobind;
using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

// The modules that the binding calls. They are never released.
struct Modules {
  nb::handle importlib;
  nb::handle errors;
  nb::handle process;
  nb::handle records;
  nb::handle statistics;
};
extern Modules modules;

// Imports those, and turns the library's Error into the package's.
void meet_interpreter();

// Before Python 3.14, a daemon thread that wants the interpreter's lock during exit is unwound,
// which aborts the process if there are C++ frames. These two let it sleep instead, as 3.14 does.
nb::object call(nb::handle function, nb::handle arguments, nb::handle keywords = {});

class WithoutGil : Immovable {
 public:
  WithoutGil() noexcept : state_(PyEval_SaveThread()) {}
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

template <typename... Arguments>
nb::object call_in(nb::handle module, const char* name, Arguments&&... arguments) {
  const nb::object function = module.attr(name);
  return call(function, nb::make_tuple(std::forward<Arguments>(arguments)...));
}

// Imports a module by call(), for a thread that may be a daemon.
nb::object import_late(const char* name);

// Lets a destructor pass on what a signal's handler raised, as for Ctrl-C: it is raised again once
// the main thread runs Python code. Any other error is only printed.
void raise_later(nb::python_error& error) noexcept;

// Calls Python from a destructor, which may run while an exception is on its way.
template <typename... Arguments>
void call_quietly(nb::handle module, const char* name, const Arguments&... arguments) noexcept {
  const nb::error_scope callers_exception;
  try {
    call_in(module, name, arguments...);
  } catch (nb::python_error& error) {
    raise_later(error);
  } catch (const std::exception&) {  // there is no memory for the arguments
  }
}

// Owns what a call of the C API gave, or throws its exception.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) [[unlikely]]
    throw nb::python_error();
  return nb::steal(result);
}

inline nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

inline nb::object ask(nb::handle object, nb::handle method) {
  return checked(PyObject_CallMethodNoArgs(object.ptr(), method.ptr()));
}

// Finds a type that is written in C among the object's bases, with no import. Else gives null.
nb::handle ancestor_named(nb::handle object, const char* name) noexcept;

inline bool is_instance(nb::handle object, nb::handle type) noexcept {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

// An empty `detail` stands for the status's usual meaning.
[[noreturn]] void fail(Status status, const std::string& detail = {});
[[noreturn]] void fail(PyObject* kind, const std::string& message);

inline void check(Status status) {
  if (status != Status::ok) [[unlikely]]
    fail(status);
}

std::string class_of(nb::handle object);
// Text from a peer or from the environment need not be UTF-8.
nb::str text(std::string_view bytes);
// Converts any integer from 0 to 2^64 - 1. `name` is the argument's, for the error.
std::uint64_t natural(nb::handle number, const char* name);
inline constexpr Duration no_limit = std::chrono::years(100);
// Converts a number of seconds. None, and anything longer than no_limit, gives no_limit.
Duration duration(nb::handle seconds, const char* name);

// Tells an object that a child has inherited. Its locks and threads stayed with the parent.
class Birth {
 public:
  [[nodiscard]] bool inherited() const noexcept { return forks_ != forks; }
  void require_own() const {
    if (inherited()) [[unlikely]]
      fail(Status::forked);
  }

 private:
  friend void meet_interpreter();
  static inline unsigned forks = 0;
  unsigned forks_ = forks;
};

// Repeats `attempt(duration)` without the interpreter's lock until it succeeds, and gives false if
// the time runs out. The library's waits ignore signals, so handlers get their turn in between.
template <typename Attempt>
bool wait_interruptibly(Duration timeout, Attempt attempt,
                        Duration slice = std::chrono::milliseconds(100)) {
  const Clock::time_point deadline = Clock::now() + timeout;
  for (Duration left = timeout;;) {
    if (const WithoutGil unlocked; attempt(std::min(left, slice))) return true;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    left = deadline - Clock::now();
    if (left <= Duration::zero()) return false;
  }
}

}  // namespace polyrail::python
