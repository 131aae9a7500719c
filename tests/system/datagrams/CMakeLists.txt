# Tests of docs/datagrams.md. One contract, on UDP and the model, and on whatever devices there are.
add_library(polyrail_datagram_contract OBJECT contract_test.cpp)
target_include_directories(polyrail_datagram_contract PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_options(polyrail_datagram_contract PRIVATE ${test_optimisation})
target_precompile_headers(polyrail_datagram_contract REUSE_FROM polyrail_test_headers)
target_link_libraries(polyrail_datagram_contract PUBLIC polyrail_test_support)

polyrail_add_test(datagram_tests BY_SUITE SIDE_BY_SIDE
  SOURCES modelled.cpp ud_test.cpp udp_test.cpp
  LIBRARIES polyrail_datagram_contract polyrail_rdma_model polyrail_sodium)

# Not for CTest, since it needs an RDMA device.
add_executable(datagram_device_tests devices.cpp)
target_compile_options(datagram_device_tests PRIVATE ${test_optimisation})
target_precompile_headers(datagram_device_tests REUSE_FROM polyrail_test_headers)
target_link_libraries(datagram_device_tests PRIVATE polyrail_datagram_contract GTest::gmock_main)
