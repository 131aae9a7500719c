# The shared library, and the same objects as polyrail_internals for tests that reach inside.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
set(public_headers ${PROJECT_SOURCE_DIR}/include)

# Only its headers: the libraries load at run time.
find_path(POLYRAIL_RDMA_CORE_HEADERS infiniband/efadv.h)
if(NOT POLYRAIL_RDMA_CORE_HEADERS)
  message(FATAL_ERROR "polyrail needs rdma-core's headers: libibverbs-dev on Debian and Ubuntu, "
                      "rdma-core-devel on Fedora and RHEL")
endif()

add_library(polyrail_objects OBJECT ${sources})
set_target_properties(polyrail_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(polyrail_objects PUBLIC ${public_headers} ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(polyrail_objects SYSTEM PUBLIC ${POLYRAIL_RDMA_CORE_HEADERS})
target_compile_definitions(polyrail_objects PRIVATE POLYRAIL_VERSION="${PROJECT_VERSION}")
target_compile_options(polyrail_objects PRIVATE -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  # Packing neighbouring fields into vectors makes loads wait for the narrower stores before them.
  target_compile_options(polyrail_objects PRIVATE -fno-tree-slp-vectorize)
  # A function's clone for constant arguments would lose its gnu::flatten.
  target_compile_options(polyrail_objects PRIVATE -fno-ipa-cp-clone)
  # By default, the core's unit runs out of room to inline even one-line functions.
  target_compile_options(polyrail_objects PRIVATE $<$<CONFIG:Release>:--param=inline-unit-growth=70>)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    # GCC would copy a payload whose size it can bound with `rep movs`, which is slow to start.
    target_compile_options(polyrail_objects PRIVATE -mmemcpy-strategy=libcall:-1:noalign)
  endif()
endif()
set(dependencies polyrail_fmt polyrail_sodium Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(polyrail_objects PUBLIC ${dependencies})

add_library(polyrail SHARED)
add_library(polyrail::polyrail ALIAS polyrail)
target_include_directories(polyrail PUBLIC $<BUILD_INTERFACE:${public_headers}>)
target_compile_features(polyrail PUBLIC cxx_std_20)
target_link_libraries(polyrail PRIVATE polyrail_objects)
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
configure_file(${PROJECT_SOURCE_DIR}/cmake/exports.map.in ${exports} @ONLY)
target_link_options(polyrail PRIVATE LINKER:--version-script=${exports})
# The binary layout may change in any release, so each has a soname of its own.
set_target_properties(polyrail PROPERTIES
  SOVERSION ${PROJECT_VERSION} LINK_DEPENDS ${exports} INSTALL_RPATH "")
# A symbolic link would dangle where libpolyrail.so alone is copied.
add_custom_command(TARGET polyrail POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -E rm -f $<TARGET_LINKER_FILE:polyrail>
  COMMAND ${CMAKE_COMMAND} -E create_hardlink $<TARGET_FILE:polyrail> $<TARGET_LINKER_FILE:polyrail>)
if(NOT POLYRAIL_SANITIZE)
  # Clang leaves a sanitizer's runtime to the program.
  target_link_options(polyrail PRIVATE LINKER:--no-undefined)
endif()

# The library for a binary that must run where it alone is copied. It shows only the public headers.
add_library(polyrail_embedded INTERFACE)
target_sources(polyrail_embedded INTERFACE $<TARGET_OBJECTS:polyrail_objects>)
target_include_directories(polyrail_embedded INTERFACE ${public_headers})
target_link_libraries(polyrail_embedded INTERFACE ${dependencies})

add_library(polyrail_internals STATIC EXCLUDE_FROM_ALL)
target_link_libraries(polyrail_internals PUBLIC polyrail_objects)

# Compiled as a few units: that inlines across files as link-time optimisation would, and takes a
# fraction of the time.
if(POLYRAIL_UNITY)
  set_target_properties(polyrail_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS sources)
    set(group support)
    if(source MATCHES "/src/((cuda|device)/|engine/([a-z]+/gpu|bulk/(staging|zcopy)|wireup/))[^/]*$")
      set(group gpu)  # apart, or it would use up the core's budget for inlining
    elseif(source MATCHES "/src/(engine|runtime)/")
      set(group core)
    elseif(source MATCHES "/src/rail/(rdma|verbs|efa)/")
      set(group rdma)
    elseif(source MATCHES "/src/rail/")
      set(group rails)
    endif()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endif()
