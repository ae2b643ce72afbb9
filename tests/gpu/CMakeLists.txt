add_library(cuda_stand_in SHARED stand_in/calls.cpp stand_in/world.cpp)
target_include_directories(cuda_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/src/core)
target_compile_options(cuda_stand_in PRIVATE ${LONGARM_TEST_FLAGS})
target_link_libraries(cuda_stand_in PRIVATE Threads::Threads)
set_target_properties(cuda_stand_in PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-in)

longarm_test(gpu)
target_link_libraries(gpu_test PRIVATE test_support GTest::gmock)
add_dependencies(gpu_test cuda_stand_in)

# scripts/gpu runs the same on a real driver.
add_test(NAME gpu COMMAND gpu_test --gtest_brief=1)
add_test(NAME gpu.conformance.memory COMMAND conformance_test --gtest_brief=1)
add_test(NAME gpu.conformance.regions COMMAND conformance_test --gtest_brief=1 --gtest_filter=-*/poor_card)
set(both)
foreach(medium tcp local rich_card)
  add_test(NAME gpu.conformance.both.${medium} COMMAND conformance_test --gtest_brief=1 --gtest_filter=*/${medium})
  list(APPEND both gpu.conformance.both.${medium})
endforeach()
add_test(NAME gpu.store COMMAND store_test --gtest_brief=1 --gtest_filter=Stores.*)
set_tests_properties(gpu.conformance.memory gpu.store PROPERTIES ENVIRONMENT LONGARM_TEST_GPU=memory)
set_tests_properties(gpu.conformance.regions PROPERTIES ENVIRONMENT LONGARM_TEST_GPU=regions)
set_tests_properties(${both} PROPERTIES ENVIRONMENT "LONGARM_TEST_GPU=both;LONGARM_TEST_THREADS=3")
set_tests_properties(gpu gpu.conformance.memory gpu.conformance.regions ${both} gpu.store PROPERTIES
  TIMEOUT 400
  ENVIRONMENT_MODIFICATION "LONGARM_TEST_ADDRESS=unset:;LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/stand-in")
set_tests_properties(gpu PROPERTIES LABELS sanitize)
set_tests_properties(gpu.conformance.both.local gpu.conformance.both.rich_card PROPERTIES LABELS "sanitize;asan_only")
set_tests_properties(gpu.conformance.both.tcp PROPERTIES LABELS "sanitize;tsan_only")

add_test(NAME gpu.declarations COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/toolkit/check)
set_tests_properties(gpu.declarations PROPERTIES SKIP_RETURN_CODE 77)
