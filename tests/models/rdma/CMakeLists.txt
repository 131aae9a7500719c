# A model of RDMA devices. It is a libibverbs.so.1 and a libefa.so.1 in a folder of their own.
set(rdma_model_directory ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/rdma-model CACHE INTERNAL "")

add_library(polyrail_verbs_model SHARED
  addresses.cpp completions.cpp connected.cpp controls.cpp datagrams.cpp devices.cpp efa.cpp
  events.cpp landing.cpp memory.cpp pages.cpp posting.cpp queue_pairs.cpp receives.cpp state.cpp
  wire.cpp)
target_link_libraries(polyrail_verbs_model PRIVATE Threads::Threads)
set_target_properties(polyrail_verbs_model PROPERTIES OUTPUT_NAME ibverbs
  CXX_VISIBILITY_PRESET hidden UNITY_BUILD ${POLYRAIL_UNITY} UNITY_BUILD_BATCH_SIZE 0)

add_library(polyrail_efa_model SHARED libefa.cpp)
target_link_libraries(polyrail_efa_model PRIVATE polyrail_verbs_model)
set_target_properties(polyrail_efa_model PROPERTIES OUTPUT_NAME efa CXX_VISIBILITY_PRESET default)

foreach(target polyrail_verbs_model polyrail_efa_model)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${target} PRIVATE -Og)
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES
    SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${rdma_model_directory})
endforeach()

# A program that links this has both loaded, so that dlopen finds them by their sonames.
add_library(polyrail_rdma_model INTERFACE)
target_link_libraries(polyrail_rdma_model INTERFACE polyrail_verbs_model polyrail_efa_model)
target_link_options(polyrail_rdma_model INTERFACE LINKER:--no-as-needed)

polyrail_add_test(rdma_model_tests WHOLE
  SOURCES efa_model_test.cpp memory_model_test.cpp node.cpp verbs_model_test.cpp
  LIBRARIES polyrail_rdma_model polyrail_test_cuda
  PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${cuda_model_directory})
