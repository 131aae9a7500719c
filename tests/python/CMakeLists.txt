# pytest, on the package in the build tree. scripts/test-torch runs the tests that need PyTorch.
if(NOT POLYRAIL_BUILD_PYTHON)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
# Without stored bytecode, each process that a test starts would compile NumPy anew.
set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python PYTHONDONTWRITEBYTECODE=
                CUDA_MODEL_DIRECTORY=${cuda_model_directory})
add_test(NAME Python COMMAND ${own_network} ${Python_EXECUTABLE} -m pytest -ra -m "not torch"
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(Python PROPERTIES TIMEOUT 900 ${share_ordinary} COST 20 ENVIRONMENT "${environment}")
