# Tests of docs/containers.md. They run alone, since some measure the heap under a crowd of peers.
polyrail_add_test(field_tests BY_SUITE
  SOURCES crowds_test.cpp namespaces_test.cpp neighbours_test.cpp scarcity_test.cpp field.cpp
  LIBRARIES polyrail_test_support polyrail_test_wire)
