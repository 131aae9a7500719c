# Cases that need the devices of scripts/guest. scripts/test-verbs runs them, and CTest does not.
if(POLYRAIL_SANITIZE)
  return()
endif()
add_executable(guest_tests
  cables.cpp failover_test.cpp memory_test.cpp peers_test.cpp striping_test.cpp yama_test.cpp
  ../system/links/mix.cpp)
target_link_libraries(guest_tests PRIVATE polyrail_test_support GTest::gmock_main)
target_compile_options(guest_tests PRIVATE ${test_optimisation})
target_precompile_headers(guest_tests REUSE_FROM polyrail_test_headers)
if(POLYRAIL_UNITY)
  polyrail_batch_tests(guest_tests)
endif()
