# Read by CTest: turns the cases of a GoogleTest program into tests.
cmake_policy(VERSION 3.25)

# Each case is a test, in a process of its own. Where `may_group` and CI is true, each suite is:
# a sanitized process takes longer to start and to end than most cases take to run.
function(polyrail_list_tests program may_group timeout)
  if(NOT EXISTS "${program}")
    cmake_path(GET program FILENAME name)
    add_test(${name}_NOT_BUILT ${name}_NOT_BUILT)
    return()
  endif()
  execute_process(COMMAND "${program}" --gtest_list_tests
    OUTPUT_VARIABLE listing RESULT_VARIABLE status TIMEOUT 60)
  # Parameters are printed as comments, which may hold anything.
  string(REGEX REPLACE "  # [^\n]*" "" listing "\n${listing}")
  string(REGEX MATCHALL "\n[^ \n]+\\.(\n  [^\n]+)+" suites "${listing}")
  if(NOT status EQUAL 0 OR NOT suites)
    message(FATAL_ERROR "${program} did not list its tests: ${status}${listing}")
  endif()

  foreach(text IN LISTS suites)
    string(REGEX MATCHALL "[^ \n]+" cases "${text}")
    list(POP_FRONT cases suite)
    if(may_group AND "$ENV{CI}" STREQUAL "true" AND NOT text MATCHES "DISABLED_")
      set(cases "*")
    endif()
    foreach(case IN LISTS cases)
      # Two programs may each have a suite of one name.
      set(test "${suite}${case}")
      if(case STREQUAL "*")
        cmake_path(GET program FILENAME name)
        string(APPEND test "@${name}")
      endif()
      add_test("${test}" "${program}" "--gtest_filter=${suite}${case}")
      set_tests_properties("${test}" PROPERTIES
        TIMEOUT ${timeout} SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]" ${ARGN})
      if(test MATCHES "DISABLED_")
        set_tests_properties("${test}" PROPERTIES DISABLED ON)
      endif()
    endforeach()
  endforeach()
endfunction()
