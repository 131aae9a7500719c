polyrail_add_test(simulation_tests
  SOURCES world.cpp workload.cpp delivery_test.cpp peers_test.cpp
          one_sided_workload.cpp one_sided_test.cpp
  LIBRARIES polyrail_models)
