// polyrail._core, the extension. polyrail/_core.pyi says what it offers.
#include <stdexcept>

#include "binding.h"

namespace polyrail::python {

const Description& described(const std::string& name) {
  static constexpr Description all[] = {
#include "descriptions.inc"
  };
  for (const Description& description : all) {
    if (name == description.name) return description;
  }
  throw std::logic_error("_core.pyi lacks " + name);
}

}  // namespace polyrail::python

NB_MODULE(_core, module) {
  namespace python = polyrail::python;
  // Memory that a peer may still write to is left alive on purpose.
  nanobind::set_leak_warnings(false);
  python::meet_interpreter();
  module.attr("__version__") = polyrail::version();
  python::bind_memory(module);
  python::bind_endpoint(module);
}
