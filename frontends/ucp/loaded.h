// Looks into the program's other libraries. An interpreter may have loaded them outside the global
// scope, so each file is asked.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <string>
#include <string_view>
#include <vector>

namespace polyrail::ucp {

// Gives the symbol's address in each loaded file whose path has `part`.
inline std::vector<void*> symbols_in(std::string_view part, const char* symbol) {
  std::vector<std::string> files;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* found) noexcept {
        static_cast<std::vector<std::string>*>(found)->emplace_back(object->dlpi_name);
        return 0;
      },
      &files);
  std::vector<void*> addresses;
  for (const std::string& file : files) {
    if (file.find(part) == std::string::npos) continue;
    void* const library = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    void* const address = dlsym(library, symbol);
    dlclose(library);
    if (address != nullptr) addresses.push_back(address);
  }
  return addresses;
}

}  // namespace polyrail::ucp
