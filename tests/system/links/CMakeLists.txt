# Tests of docs/links.md, between hosts that are network namespaces. Most depend on
# measured rates, or on 60 ms of silence, and so run alone.
polyrail_add_test(links_tests BY_SUITE
  WAITING APeer AReceiver Firewall LateWrite Partition Vanished
  SOURCES crowd_test.cpp events_test.cpp failover_test.cpp pairing_test.cpp soak_test.cpp
          striping_test.cpp verdicts_test.cpp mix.cpp wires.cpp
  LIBRARIES polyrail_test_support)
