add_executable(store_node node/main.cpp)
target_include_directories(store_node PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(store_node PRIVATE longarm_internal)

longarm_test(store)
target_link_libraries(store_test PRIVATE test_support)
target_compile_definitions(store_test PRIVATE STORE_NODE="$<TARGET_FILE:store_node>")
add_dependencies(store_test store_node)

add_test(NAME store COMMAND store_test --gtest_brief=1 --gtest_filter=-Servers.*:FrozenServer.*:Race.*:Traces.*)
add_test(NAME store_servers COMMAND store_test --gtest_brief=1 --gtest_filter=Servers.*:FrozenServer.*)
add_test(NAME store_race COMMAND store_test --gtest_filter=Race.*:Traces.*)
set_tests_properties(store PROPERTIES LABELS sanitize)
set_tests_properties(store store_servers store_race PROPERTIES TIMEOUT 300
  ENVIRONMENT_MODIFICATION LONGARM_TEST_ADDRESS=unset:)

add_executable(store_bench ${PROJECT_SOURCE_DIR}/bench/store_traces.cpp)
target_link_libraries(store_bench PRIVATE longarm::longarm)
