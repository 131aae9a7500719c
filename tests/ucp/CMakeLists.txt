# The UCP library, through UCX's C API and as a file.
if(NOT TARGET polyrail_ucp)
  return()
endif()

add_library(polyrail_test_ucp STATIC rig.cpp message.cpp)
target_compile_options(polyrail_test_ucp PRIVATE ${test_optimisation})
target_precompile_headers(polyrail_test_ucp REUSE_FROM polyrail_test_headers)
target_link_libraries(polyrail_test_ucp PUBLIC polyrail_test_support polyrail_ucp ${CMAKE_DL_LIBS})

polyrail_add_test(ucp_tests BY_SUITE SIDE_BY_SIDE
  SOURCES active_message_test.cpp churn_test.cpp context_test.cpp datatype_test.cpp
          endpoint_test.cpp gather_test.cpp one_sided_test.cpp request_test.cpp series_test.cpp
          tagged_test.cpp worker_test.cpp
  LIBRARIES polyrail_test_ucp)

# CUDA memory, with the model of the driver where the loader finds it.
polyrail_add_test(ucp_gpu_tests WHOLE SIDE_BY_SIDE
  SOURCES gpu_test.cpp ../system/gpu/gpu.cpp
  LIBRARIES polyrail_test_ucp polyrail_test_cuda
  PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${cuda_model_directory})

# An instrumented library needs its sanitizer's runtime, and exports that runtime's names.
if(NOT POLYRAIL_SANITIZE)
  foreach(name defines_every_public_call exports_only_ucp_calls needs_only_the_c_library)
    add_test(NAME LoneUcp.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${name}
      $<TARGET_FILE:polyrail_ucp> ${POLYRAIL_UCP_HEADERS})
    set_tests_properties(LoneUcp.${name} PROPERTIES TIMEOUT 120 ${share_ordinary})
  endforeach()
endif()
