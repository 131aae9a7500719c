# Tests of one part of the library at a time, through its internal headers.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
polyrail_add_test(unit_tests SOURCES ${sources} LIBRARIES polyrail_internals)
target_compile_definitions(unit_tests PRIVATE POLYRAIL_DOCS="${PROJECT_SOURCE_DIR}/docs")
