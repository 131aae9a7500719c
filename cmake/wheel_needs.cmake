# Names every system package that a wheel's build lacks, in one error. pip shows no warning, so a
# part that a plain build would leave out with one is an error here too.
set(missing "")
macro(wheel_needs found debian fedora)
  if(NOT ${found})
    list(APPEND missing ${debian})
    list(APPEND missing_on_fedora ${fedora})
  endif()
endmacro()

find_package(fmt 9 QUIET)
wheel_needs(fmt_FOUND libfmt-dev fmt-devel)
find_path(POLYRAIL_RDMA_CORE_HEADERS infiniband/efadv.h)
wheel_needs(POLYRAIL_RDMA_CORE_HEADERS libibverbs-dev rdma-core-devel)
find_path(POLYRAIL_SODIUM_HEADERS sodium.h)
find_library(POLYRAIL_SODIUM_ARCHIVE libsodium.a)
if(POLYRAIL_SODIUM_HEADERS AND POLYRAIL_SODIUM_ARCHIVE)
  set(sodium_found ON)
endif()
wheel_needs(sodium_found libsodium-dev libsodium-static)
if(POLYRAIL_BUILD_CLI)
  find_package(CLI11 QUIET)
  wheel_needs(CLI11_FOUND libcli11-dev cli11-devel)
  find_package(nlohmann_json QUIET)
  wheel_needs(nlohmann_json_FOUND nlohmann-json3-dev json-devel)
endif()
if(POLYRAIL_BUILD_PROVIDER)
  find_path(LIBFABRIC_INCLUDE_DIR rdma/providers/fi_prov.h)
  find_library(LIBFABRIC_LIBRARY fabric)
  if(LIBFABRIC_INCLUDE_DIR AND LIBFABRIC_LIBRARY)
    set(libfabric_found ON)
  endif()
  wheel_needs(libfabric_found libfabric-dev libfabric-devel)
endif()
if(POLYRAIL_BUILD_UCP)
  find_path(POLYRAIL_UCP_HEADERS ucp/api/ucp.h)
  wheel_needs(POLYRAIL_UCP_HEADERS libucx-dev ucx-devel)
endif()

if(missing)
  list(JOIN missing " " missing)
  list(JOIN missing_on_fedora " " missing_on_fedora)
  message(FATAL_ERROR "To build polyrail, first install these:\n"
    "  Debian, Ubuntu: apt-get install ${missing}\n"
    "  Fedora, RHEL:   dnf install ${missing_on_fedora}\n"
    "Only `polyrail run` needs libfabric and UCX's headers. To do without either, give pip:\n"
    "  --config-settings=cmake.define.POLYRAIL_BUILD_PROVIDER=OFF\n"
    "  --config-settings=cmake.define.POLYRAIL_BUILD_UCP=OFF")
endif()
