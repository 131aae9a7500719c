# polyrail_fmt: fmt, linked statically, so that nothing needs libfmt.so where it is copied to.
find_package(fmt 9 REQUIRED)

if(fmt_VERSION_MAJOR EQUAL 9)
  # Header-only fmt costs seconds in every file that formats, so one file compiles it for all.
  add_library(polyrail_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt_instances.cpp)
  set_target_properties(polyrail_fmt PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_include_directories(polyrail_fmt SYSTEM PUBLIC
    $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  # What that file must instantiate differs between major versions.
  add_library(polyrail_fmt INTERFACE)
  target_link_libraries(polyrail_fmt INTERFACE fmt::fmt-header-only)
endif()
