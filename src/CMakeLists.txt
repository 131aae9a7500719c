# The shared library, and the same objects as polyrail_internals for tests that reach inside.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(polyrail_objects OBJECT ${sources})
set_target_properties(polyrail_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(polyrail_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_compile_definitions(polyrail_objects PRIVATE POLYRAIL_VERSION="${PROJECT_VERSION}")
# Header-only, so that the library needs nothing but libc and libstdc++ where it is copied to.
target_link_libraries(polyrail_objects PUBLIC fmt::fmt-header-only Threads::Threads)

add_library(polyrail_internals STATIC)
target_link_libraries(polyrail_internals PUBLIC polyrail_objects)

add_library(polyrail SHARED $<TARGET_OBJECTS:polyrail_objects>)
add_library(polyrail::polyrail ALIAS polyrail)
target_include_directories(polyrail PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(polyrail PUBLIC cxx_std_20)
target_link_libraries(polyrail PRIVATE Threads::Threads)
set_target_properties(polyrail PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
