# What all test programs share. docs/development.md says which folder tests what.
find_package(GTest REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/batch_tests.cmake)

# Tests spend their time in the library and the kernel, so optimising them only slows the build.
set(test_optimisation $<IF:$<STREQUAL:$<CONFIG>,Release>,-Og,-O0>)
if(POLYRAIL_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # The same checks, as calls instead of inline code, compile in a fifth less time.
  list(APPEND test_optimisation --param=asan-instrumentation-with-call-threshold=0)
endif()

# GoogleTest's headers take longer to parse than most test files do, so they are parsed once.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(polyrail_test_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_compile_options(polyrail_test_headers PRIVATE ${test_optimisation})
target_link_libraries(polyrail_test_headers PRIVATE GTest::gmock)
target_precompile_headers(polyrail_test_headers PRIVATE
  <gmock/gmock.h> <gtest/gtest.h> <chrono> <filesystem> <random> <span> <thread>)

# A test's PROCESSORS is its share of the machine, in half cores: 1 if it mostly sleeps, 4 if it
# keeps two cores busy, and otherwise 2. RUN_SERIAL gives it the whole machine.
set(share_WAITING PROCESSORS 1)
set(share_ordinary PROCESSORS 2)
set(share_HEAVY PROCESSORS 4)
set(share_ALONE RUN_SERIAL ON)
# A test that opens sockets, and is not RUN_SERIAL, starts its command with this.
set(own_network ${CMAKE_CURRENT_SOURCE_DIR}/support/own-network)

# polyrail_add_test(name SOURCES ... [LIBRARIES ...] [TIMEOUT seconds] [OPTIMISE] [WHOLE]
#                   [BY_SUITE] [SIDE_BY_SIDE] [WAITING|HEAVY|ALONE suite...]... [PROPERTIES ...])
#
# A GoogleTest program whose cases each become a CTest test. TIMEOUT is per case. OPTIMISE keeps the
# build type's optimisation, for tests that do heavy work of their own. WHOLE makes all cases one
# CTest test, for a program that is slow to start and skips nothing. BY_SUITE says that no case
# needs a fresh process, so CI may run each suite as one test under a sanitizer.
#
# Each test has the machine to itself, unless SIDE_BY_SIDE says that load changes no verdict.
# WAITING, HEAVY and ALONE name the suites that have another share than the rest of the program.
function(polyrail_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "OPTIMISE;WHOLE;BY_SUITE;SIDE_BY_SIDE" "TIMEOUT"
    "SOURCES;LIBRARIES;WAITING;HEAVY;ALONE;PROPERTIES")
  if(NOT test_TIMEOUT)
    set(test_TIMEOUT 120)
  endif()
  if(POLYRAIL_SANITIZE)
    math(EXPR test_TIMEOUT "${test_TIMEOUT} * 3")
  endif()

  add_executable(${name} ${test_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${test_LIBRARIES} GTest::gmock_main)
  if(NOT test_OPTIMISE)
    target_compile_options(${name} PRIVATE ${test_optimisation})
    target_precompile_headers(${name} REUSE_FROM polyrail_test_headers)
  endif()
  if(POLYRAIL_UNITY)
    # Deferred, because the caller may yet give a file flags of its own.
    cmake_language(EVAL CODE "cmake_language(DEFER CALL polyrail_batch_tests ${name})")
  endif()

  # A finding in a forked child must fail the test even where nobody reads that child's exit status.
  set(properties
      FAIL_REGULAR_EXPRESSION "(ERROR|WARNING|FATAL):.[A-Za-z]+Sanitizer|runtime.error:"
      ${test_PROPERTIES})
  set(share ${share_ALONE})
  if(test_SIDE_BY_SIDE)
    set(share ${share_ordinary})
  endif()
  if(test_WHOLE)
    add_test(NAME ${name} COMMAND ${own_network} $<TARGET_FILE:${name}>)
    set_tests_properties(${name} PROPERTIES TIMEOUT ${test_TIMEOUT} ${properties} ${share})
  else()
    if(NOT POLYRAIL_SANITIZE)
      set(test_BY_SUITE FALSE)
    endif()
    set(arguments $<TARGET_FILE:${name}> LAUNCHER ${own_network} BY_SUITE ${test_BY_SUITE}
        PROPERTIES TIMEOUT ${test_TIMEOUT} ${properties} SHARE ${share})
    foreach(kind WAITING HEAVY ALONE)
      foreach(suite IN LISTS test_${kind})
        list(APPEND arguments SUITE_SHARES ${suite} ${share_${kind}})
      endforeach()
    endforeach()
    list(JOIN arguments "]=] [=[" arguments)
    set(listing ${CMAKE_CURRENT_BINARY_DIR}/${name}_listing.cmake)
    file(GENERATE OUTPUT ${listing} CONTENT
      "include([=[${PROJECT_SOURCE_DIR}/cmake/list_tests.cmake]=])
       polyrail_list_tests([=[${arguments}]=])")
    set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${listing})
  endif()
endfunction()

foreach(directory support models unit rail_contract simulation system system/links rdma cli libfabric
                  ucp mpi install python)
  add_subdirectory(${directory})
endforeach()
add_subdirectory(fuzz)
add_subdirectory(guest)
