polyrail_add_test(rail_contract_tests
  SOURCES bench.cpp contract_test.cpp
  LIBRARIES polyrail_models)
