polyrail_add_test(rail_contract_tests
  SOURCES bench.cpp contract_test.cpp faults_test.cpp lending_test.cpp
  LIBRARIES polyrail_models ${CMAKE_DL_LIBS})
target_compile_definitions(rail_contract_tests PRIVATE
  "EFA_MODEL_FILE=\"$<TARGET_FILE:polyrail_efa_model>\"")
add_dependencies(rail_contract_tests polyrail_efa_model)
