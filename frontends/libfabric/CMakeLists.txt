# libpolyrail-fi.so, the libfabric provider, on the public API, src/cuda/ordering.h, and the
# library's helpers in src/os.
# A binary that is linked against an old libfabric also loads under newer ones, but not the reverse.
find_path(LIBFABRIC_INCLUDE_DIR rdma/providers/fi_prov.h)
find_library(LIBFABRIC_LIBRARY fabric)
if(NOT LIBFABRIC_INCLUDE_DIR OR NOT LIBFABRIC_LIBRARY)
  message(WARNING "libfabric was not found, so its provider, which MPI needs, is left out")
  return()
endif()
add_library(polyrail_libfabric INTERFACE)
target_include_directories(polyrail_libfabric SYSTEM INTERFACE ${LIBFABRIC_INCLUDE_DIR})
target_link_libraries(polyrail_libfabric INTERFACE ${LIBFABRIC_LIBRARY})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# The library is linked in, so that this one file is all that a host needs.
add_library(polyrail_fi MODULE ${sources} ../common/lock.cpp)
target_include_directories(polyrail_fi PRIVATE ../common ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(polyrail_fi PRIVATE
  POLYRAIL_MAJOR=${PROJECT_VERSION_MAJOR} POLYRAIL_MINOR=${PROJECT_VERSION_MINOR})
target_compile_options(polyrail_fi PRIVATE $<TARGET_PROPERTY:polyrail_objects,COMPILE_OPTIONS>)
target_link_libraries(polyrail_fi PRIVATE polyrail_libfabric polyrail_embedded)

# libfabric unloads providers at exit, when the service thread of an open domain is still running.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(polyrail_fi PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
if(NOT POLYRAIL_SANITIZE)
  target_link_options(polyrail_fi PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(polyrail_fi PROPERTIES
  OUTPUT_NAME polyrail-fi LINK_DEPENDS ${exports} INSTALL_RPATH "" UNITY_BUILD ${POLYRAIL_UNITY}
  UNITY_BUILD_BATCH_SIZE 0 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
install(TARGETS polyrail_fi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/libfabric)
