# A model of the CUDA driver. It is a libcuda.so.1 in a folder of its own, which a test puts in
# LD_LIBRARY_PATH.
set(cuda_model_directory ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/cuda-model CACHE INTERNAL "")

# It runs hundreds of millions of instructions on its own memory, so it is optimised and not
# instrumented. Sanitizers still see what it does to the host's memory, through memcpy.
add_library(polyrail_ptx_machine OBJECT ptx_machine.cpp)
target_compile_options(polyrail_ptx_machine PRIVATE -O2 -fno-sanitize=all)

add_library(polyrail_cuda_model SHARED
  address_space.cpp capture.cpp contexts.cpp copies.cpp device.cpp dmabuf.cpp entry.cpp ipc.cpp
  kernels.cpp memory.cpp ptx_parser.cpp streams.cpp virtual_memory.cpp
  $<TARGET_OBJECTS:polyrail_ptx_machine>)
target_compile_options(polyrail_cuda_model PRIVATE -Og)
target_link_libraries(polyrail_cuda_model PRIVATE Threads::Threads)
target_link_options(polyrail_cuda_model PRIVATE LINKER:-z,nodelete)
set_target_properties(polyrail_cuda_model PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${cuda_model_directory}
  UNITY_BUILD ${POLYRAIL_UNITY} UNITY_BUILD_BATCH_SIZE 0)

foreach(target polyrail_ptx_machine polyrail_cuda_model)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
endforeach()

add_library(polyrail_test_cuda STATIC driver.cpp conformance.cpp)
target_compile_options(polyrail_test_cuda PRIVATE ${test_optimisation})
target_link_libraries(polyrail_test_cuda PUBLIC polyrail_test_support ${CMAKE_DL_LIBS})
add_dependencies(polyrail_test_cuda polyrail_cuda_model)

find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  target_include_directories(polyrail_test_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set(cuda_assembler ${CUDAToolkit_BIN_DIR}/ptxas CACHE INTERNAL "")
else()
  unset(cuda_assembler CACHE)
  message(NOTICE "No CUDA 13 toolkit: the GPU tests still run on the model, but the model is not "
                 "checked against cuda.h, nor the kernel by ptxas")
endif()

polyrail_add_test(cuda_model_tests SIDE_BY_SIDE SOURCES model_test.cpp LIBRARIES polyrail_test_cuda
  PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${cuda_model_directory})
