# libpolyrail-ucp.so, which serves UCX's ucp_* calls when it is preloaded. It is built on the public
# API and the library's helpers in src/base and src/os, and needs only the headers of UCX.
find_path(POLYRAIL_UCP_HEADERS ucp/api/ucp.h)
if(NOT POLYRAIL_UCP_HEADERS)
  message(WARNING "UCX's headers were not found, so the UCP library, for MPI and NIXL, is left out")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
# The library is linked in, so that this one file is all that a host needs.
add_library(polyrail_ucp SHARED ${sources} ../common/lock.cpp)
target_include_directories(polyrail_ucp SYSTEM PUBLIC ${POLYRAIL_UCP_HEADERS})
target_include_directories(polyrail_ucp PRIVATE . ../common ${PROJECT_SOURCE_DIR}/src)
target_compile_options(polyrail_ucp PRIVATE $<TARGET_PROPERTY:polyrail_objects,COMPILE_OPTIONS>)
target_link_libraries(polyrail_ucp PRIVATE polyrail_embedded)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(polyrail_ucp PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic)
# Before 4.1.6, this function of Open MPI's can return early if threads post, since they count an
# operation only afterwards. With a null in its place, the windows count their operations themselves.
target_link_options(polyrail_ucp PRIVATE LINKER:--defsym=mca_btl_ofi_flush=0)
if(NOT POLYRAIL_SANITIZE)
  # A preloaded library must not choose the C++ library for a program that brings a newer one.
  target_link_options(polyrail_ucp PRIVATE -static-libstdc++ -static-libgcc LINKER:--no-undefined)
endif()
set_target_properties(polyrail_ucp PROPERTIES
  OUTPUT_NAME polyrail-ucp LINK_DEPENDS ${exports} INSTALL_RPATH "" UNITY_BUILD ${POLYRAIL_UNITY}
  UNITY_BUILD_BATCH_SIZE 0 VISIBILITY_INLINES_HIDDEN ON)
install(TARGETS polyrail_ucp)
