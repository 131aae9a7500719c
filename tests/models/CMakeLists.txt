# Models of what the tests cannot have for real.
add_library(polyrail_models STATIC
  sim_connection.cpp sim_link.cpp sim_network.cpp sim_rail.cpp sim_ring_link.cpp)
target_include_directories(polyrail_models PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(polyrail_models PUBLIC polyrail_internals)
set_target_properties(polyrail_models PROPERTIES UNITY_BUILD ${POLYRAIL_UNITY})

# It replaces functions of the C library, so only a program of its own links it.
add_library(polyrail_knem_model OBJECT knem_model.cpp)
target_include_directories(polyrail_knem_model PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(polyrail_knem_model PRIVATE ${test_optimisation})
target_link_libraries(polyrail_knem_model PUBLIC ${CMAKE_DL_LIBS})

add_subdirectory(cuda)
add_subdirectory(rdma)
