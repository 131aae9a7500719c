# A program of its own, because it replaces functions of the C library to stop a peer in a copy.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
polyrail_add_test(one_sided_tests BY_SUITE SIDE_BY_SIDE
  SOURCES ${sources} ../attach/kernel_model.cpp
  LIBRARIES polyrail_test_support ${CMAKE_DL_LIBS})
