# Tests of one part of the library at a time, through its internal headers.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
polyrail_add_test(unit_tests BY_SUITE SIDE_BY_SIDE SOURCES ${sources} LIBRARIES polyrail_internals)
target_include_directories(unit_tests PRIVATE ${PROJECT_SOURCE_DIR}/frontends/common)
target_compile_definitions(unit_tests PRIVATE POLYRAIL_DOCS="${PROJECT_SOURCE_DIR}/docs")

# A program of its own, because it replaces functions of the C library.
polyrail_add_test(pinning_tests
  SOURCES pinning/cache_test.cpp pinning/invalidation_test.cpp pinning/knem_test.cpp
          pinning/region_test.cpp
  LIBRARIES polyrail_internals polyrail_knem_model polyrail_test_support)

find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  target_include_directories(unit_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_source_files_properties(cuda_abi_test.cpp PROPERTIES
    COMPILE_DEFINITIONS POLYRAIL_HAS_CUDA_H SKIP_PRECOMPILE_HEADERS ON)
else()
  message(NOTICE "No CUDA 13 toolkit: the library leaves nothing out, but its declarations of the "
                 "driver's calls are not checked against cuda.h")
endif()
