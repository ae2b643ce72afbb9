add_subdirectory(${PROJECT_SOURCE_DIR}/examples ${PROJECT_BINARY_DIR}/examples)

add_executable(fleet_node node/main.cpp)
target_link_libraries(fleet_node PRIVATE longarm_internal)

longarm_test(fleet)
target_link_libraries(fleet_test PRIVATE test_support)
target_compile_definitions(fleet_test PRIVATE FLEET_NODE="$<TARGET_FILE:fleet_node>")
add_dependencies(fleet_test fleet_node)

add_test(NAME fleet_replicas COMMAND fleet_test --gtest_filter=Spreading.*:Copying.*:Services.*:Directories.*)
add_test(NAME fleet_reads COMMAND fleet_test --gtest_filter=ReplicaReads.*:Window.*)
add_test(NAME fleet_faults COMMAND fleet_test --gtest_filter=SpreadingFaults.*:CopyingFaults.*:ReplicaReadFaults.*)
add_test(NAME fleet_names COMMAND fleet_test --gtest_filter=Names.*)
add_test(NAME fleet_any_order COMMAND fleet_test --gtest_filter=AnyOrder.*)
add_test(NAME fleet_examples COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set_tests_properties(fleet_replicas fleet_reads PROPERTIES LABELS sanitize)
set_tests_properties(fleet_any_order PROPERTIES PROCESSORS 2)
set_tests_properties(fleet_examples PROPERTIES ENVIRONMENT LONGARM_TRANSPORT=tcp)
set_tests_properties(fleet_replicas fleet_reads fleet_faults fleet_names fleet_any_order fleet_examples
  PROPERTIES TIMEOUT 180)

# It fails unless every node, in a network namespace of its own, ends up serving the origin's digest.
add_test(NAME fleet_benchmark_runs COMMAND ${PROJECT_SOURCE_DIR}/bench/fleet/run $<TARGET_FILE:longarm_command>
  --nodes 3 --mib 4 --turns 1)
set_tests_properties(fleet_benchmark_runs PROPERTIES TIMEOUT 120)
