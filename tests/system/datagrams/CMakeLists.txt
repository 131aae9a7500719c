# Tests of docs/datagrams.md.
polyrail_add_test(datagram_tests
  SOURCES contract_test.cpp udp_test.cpp modelled.cpp
  LIBRARIES polyrail_test_support)
target_include_directories(datagram_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
