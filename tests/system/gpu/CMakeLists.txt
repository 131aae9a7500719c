# GPU memory through the public API. The program takes whichever driver the loader finds: here the
# model, and under scripts/test-gpu a real one.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
# GpuStriping depends on the links' measured rates.
polyrail_add_test(gpu_tests BY_SUITE SIDE_BY_SIDE ALONE GpuStriping
  SOURCES ${sources} gpu.cpp scene.cpp ../links/wires.cpp ../one_sided/party.cpp
  LIBRARIES polyrail_test_cuda
  PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${cuda_model_directory})

# A program of its own, because the model of KNEM replaces functions of the C library.
polyrail_add_test(gpu_knem_tests SIDE_BY_SIDE SOURCES knem/managed_test.cpp gpu.cpp
  LIBRARIES polyrail_test_cuda polyrail_knem_model
  PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${cuda_model_directory})

if(cuda_assembler)
  add_test(NAME GpuKernel.Assembles
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/assemble $<TARGET_FILE:gpu_tests> ${cuda_assembler})
  set_tests_properties(GpuKernel.Assembles PROPERTIES
    ENVIRONMENT LD_LIBRARY_PATH=${cuda_model_directory} TIMEOUT 120)
endif()

# Neither Python nor a real driver runs under a sanitizer. Only RealGpu.* may skip in CI.
if(TARGET polyrail_cli AND NOT POLYRAIL_SANITIZE)
  set(script ${PROJECT_SOURCE_DIR}/scripts/test-gpu --prebuilt ${PROJECT_BINARY_DIR})
  add_test(NAME GpuBenchmark.RunsOnTheModel COMMAND ${script} bench)
  set_tests_properties(GpuBenchmark.RunsOnTheModel PROPERTIES
    ENVIRONMENT LD_LIBRARY_PATH=${cuda_model_directory} TIMEOUT 120 ${share_ALONE}
    PASS_REGULAR_EXPRESSION "for no figure.*bench: ok")
  foreach(part tests torch)
    add_test(NAME RealGpu.${part} COMMAND ${script} ${part})
    set_tests_properties(RealGpu.${part} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 400 ${share_ALONE})
  endforeach()
endif()
