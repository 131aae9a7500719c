# Tests of the promises, with real processes, the public API and the shared library.

# For the tests that speak the wire format themselves, and so have to read an address and
# seal a handshake.
add_library(polyrail_test_wire STATIC
  ${PROJECT_SOURCE_DIR}/src/base/printable.cpp ${PROJECT_SOURCE_DIR}/src/base/words.cpp
  ${PROJECT_SOURCE_DIR}/src/wire/address_info.cpp ${PROJECT_SOURCE_DIR}/src/wire/greeting.cpp)
target_include_directories(polyrail_test_wire
  PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(polyrail_test_wire PRIVATE ${test_optimisation})
target_link_libraries(polyrail_test_wire PRIVATE polyrail_fmt polyrail_sodium)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# Backlog measures the memory that queues take, and Closing has two sides race to close.
polyrail_add_test(system_tests BY_SUITE SIDE_BY_SIDE
  WAITING CutLink Handshakes Idle Parting SilentStrangers
  HEAVY Sizes Unmatched
  ALONE Backlog Closing
  SOURCES ${sources}
  LIBRARIES polyrail_test_support polyrail_test_wire)

# Programs of their own, because they replace functions of the C library.
polyrail_add_test(knem_tests SIDE_BY_SIDE
  SOURCES knem/cookie_test.cpp knem/knem_test.cpp knem/layers_test.cpp knem/pins_test.cpp
  LIBRARIES polyrail_test_support polyrail_knem_model)
polyrail_add_test(attach_tests SIDE_BY_SIDE
  SOURCES attach/attach_test.cpp attach/kernel_model.cpp
  LIBRARIES polyrail_test_support ${CMAKE_DL_LIBS})

add_subdirectory(datagrams)
add_subdirectory(field)
add_subdirectory(one_sided)
add_subdirectory(gpu)
