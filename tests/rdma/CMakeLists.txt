# The verbs and EFA rails through the public API, on the model of their devices.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
polyrail_add_test(rdma_tests BY_SUITE
  SOURCES ${sources} scene.cpp ../system/gpu/gpu.cpp ../system/links/mix.cpp
  LIBRARIES polyrail_rdma_model polyrail_test_cuda
  PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${cuda_model_directory})
