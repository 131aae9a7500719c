# Tests of docs/containers.md.
polyrail_add_test(field_tests BY_SUITE
  SOURCES crowds_test.cpp namespaces_test.cpp neighbours_test.cpp scarcity_test.cpp field.cpp
  LIBRARIES polyrail_test_support polyrail_test_wire)
