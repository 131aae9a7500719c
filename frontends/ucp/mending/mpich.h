// Recognizes the MPICH whose faults we mend.
#pragma once

#include <dlfcn.h>

#include <array>
#include <string_view>

namespace polyrail::ucp {

// Returns whether the function is MPICH 5.0's, and in a file whose path has `part`.
inline bool is_in_mpich_5_0(const void* function, std::string_view part) noexcept {
  Dl_info file{};
  if (dladdr(function, &file) == 0) return false;
  if (std::string_view{file.dli_fname}.find(part) == std::string_view::npos) return false;
  void* const library = dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  const auto describe =
      reinterpret_cast<int (*)(char*, int*)>(dlsym(library, "PMPI_Get_library_version"));
  std::array<char, 8192> text{};  // MPI_MAX_LIBRARY_VERSION_STRING
  int length = 0;
  if (describe != nullptr) describe(text.data(), &length);
  dlclose(library);
  return std::string_view{text.data()}.starts_with("MPICH Version:      5.0");
}

}  // namespace polyrail::ucp
