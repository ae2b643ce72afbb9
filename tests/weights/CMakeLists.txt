add_executable(weights_node node/main.cpp)
target_link_libraries(weights_node PRIVATE longarm_internal)

longarm_test(weights)
target_link_libraries(weights_test PRIVATE test_support)
target_compile_definitions(weights_test PRIVATE WEIGHTS_NODE="$<TARGET_FILE:weights_node>")
add_dependencies(weights_test weights_node)

add_test(NAME weights COMMAND weights_test --gtest_brief=1 --gtest_filter=-Churn.*)
add_test(NAME weights_churn COMMAND weights_test --gtest_filter=Churn.*)
set_tests_properties(weights PROPERTIES LABELS sanitize ENVIRONMENT RC_PARAMS=seed=1)
set_tests_properties(weights weights_churn PROPERTIES TIMEOUT 300 ENVIRONMENT_MODIFICATION LONGARM_TEST_ADDRESS=unset:)

add_executable(weights_example ${PROJECT_SOURCE_DIR}/examples/weights/columns.cpp)
target_link_libraries(weights_example PRIVATE longarm::longarm)
add_test(NAME weights_example COMMAND weights_example)
set_tests_properties(weights_example PROPERTIES TIMEOUT 60 PASS_REGULAR_EXPRESSION "version 3 ends in 331\n$")
