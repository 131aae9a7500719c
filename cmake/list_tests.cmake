# Read by CTest: turns the cases of a GoogleTest program into tests.
cmake_policy(VERSION 3.25)

# Each case is a test, in a process of its own. Where BY_SUITE and CI are true, each suite is:
# a sanitized process takes longer to start and to end than most cases take to run.
# SHARE is a property and its value. SUITE_SHARES has triples: a suite, and what it gets instead.
function(polyrail_list_tests program)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" "LAUNCHER;BY_SUITE" "PROPERTIES;SHARE;SUITE_SHARES")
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

  while(tests_SUITE_SHARES)
    list(POP_FRONT tests_SUITE_SHARES suite property value)
    set("share_of_${suite}." ${property} ${value})
    # A suite that is renamed must not lose its share unnoticed.
    if(NOT listing MATCHES "\n${suite}\\.\n")
      message(FATAL_ERROR "${program} has no suite ${suite}, which its CMakeLists.txt names")
    endif()
  endwhile()

  foreach(text IN LISTS suites)
    string(REGEX MATCHALL "[^ \n]+" cases "${text}")
    list(POP_FRONT cases suite)
    if(tests_BY_SUITE AND "$ENV{CI}" STREQUAL "true" AND NOT text MATCHES "DISABLED_")
      set(cases "*")
    endif()
    set(share ${tests_SHARE})
    if(DEFINED "share_of_${suite}")
      set(share ${share_of_${suite}})
    endif()
    foreach(case IN LISTS cases)
      # Two programs may each have a suite of one name.
      set(test "${suite}${case}")
      if(case STREQUAL "*")
        cmake_path(GET program FILENAME name)
        string(APPEND test "@${name}")
      endif()
      add_test("${test}" "${tests_LAUNCHER}" "${program}" "--gtest_filter=${suite}${case}")
      set_tests_properties("${test}" PROPERTIES
        SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]" ${tests_PROPERTIES} ${share})
      if(test MATCHES "DISABLED_")
        set_tests_properties("${test}" PROPERTIES DISABLED ON)
      endif()
    endforeach()
  endforeach()
endfunction()
