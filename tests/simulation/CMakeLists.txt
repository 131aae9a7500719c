# Optimised even where the tests are not, since its speed decides how many seeds there is time for.
add_library(polyrail_simulation STATIC
  audit.cpp calamities.cpp errands.cpp estrangement.cpp flow.cpp scenario.cpp stream.cpp weather.cpp world.cpp)
target_link_libraries(polyrail_simulation PUBLIC polyrail_models)
set_target_properties(polyrail_simulation PROPERTIES UNITY_BUILD ${POLYRAIL_UNITY})

polyrail_add_test(simulation_tests BY_SUITE SIDE_BY_SIDE
  SOURCES bad_frames_test.cpp blocked_test.cpp chaos_test.cpp credit_test.cpp limits_test.cpp
          links_test.cpp peers_test.cpp push_test.cpp scale_test.cpp turns_test.cpp
  LIBRARIES polyrail_simulation polyrail_test_pattern)
target_compile_definitions(simulation_tests PRIVATE
  DEFAULT_SEEDS=$<IF:$<STREQUAL:$<CONFIG>,Release>,3000,40>)
