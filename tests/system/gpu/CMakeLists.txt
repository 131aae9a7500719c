# GPU memory through the public API. The program takes whichever driver the loader finds: here the
# model, and under scripts/test-gpu a real one.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
polyrail_add_test(gpu_tests
  SOURCES ${sources} gpu.cpp scene.cpp ../links/wires.cpp ../one_sided/party.cpp
  LIBRARIES polyrail_test_cuda
  PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${cuda_model_directory})
