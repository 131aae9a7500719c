// Defines classes and functions with the signatures and docstrings that the type stub gives them.
#pragma once

#include <string>

#include "objects.h"

namespace polyrail::python {

struct Description {
  const char* name;  // "Endpoint.send"
  const char* signature;
  const char* docstring;
};

// Throws if the stub lacks the name.
const Description& described(const std::string& name);

template <typename Type>
class Class {
 public:
  template <typename... Extra>
  Class(nb::module_& module, const char* name, const Extra&... extra)
      : bound(module, name, described(name).docstring, nb::is_final(), extra...),
        prefix_(std::string(name) + ".") {}

  template <typename Function, typename... Extra>
  Class& method(const char* name, Function function, const Extra&... extra) {
    const Description& description = described(prefix_ + name);
    bound.def(name, std::move(function), extra..., nb::sig(description.signature),
              description.docstring);
    return *this;
  }

  template <typename Function>
  Class& property(const char* name, Function function) {
    bound.def_prop_ro(name, std::move(function), described(prefix_ + name).docstring);
    return *this;
  }

  // `leave` gets the class of what the block raised, or None.
  template <typename Leave>
  Class& context_manager(Leave leave) {
    method("__enter__", [](nb::handle self) { return nb::borrow(self); });
    return method(
        "__exit__",
        [leave](Type& self, nb::handle kind, nb::handle, nb::handle) { leave(self, kind); },
        nb::arg().none(), nb::arg().none(), nb::arg().none());
  }

  nb::class_<Type> bound;

 private:
  std::string prefix_;
};

template <typename Function, typename... Extra>
void define(nb::module_& module, const char* name, Function function, const Extra&... extra) {
  const Description& description = described(name);
  module.def(name, std::move(function), extra..., nb::sig(description.signature),
             description.docstring);
}

inline nb::bytes to_bytes(ConstBytes bytes) { return nb::bytes(bytes.data(), bytes.size()); }

void bind_storage(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_endpoint(nb::module_& module);
void bind_posting(Class<EndpointObject>& endpoint);
void bind_waiting(nb::module_& module, Class<EndpointObject>& endpoint);

}  // namespace polyrail::python
