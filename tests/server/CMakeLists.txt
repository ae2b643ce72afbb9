longarm_test(server)
target_sources(server_test PRIVATE ../faults/rogue.cpp)
target_link_libraries(server_test PRIVATE test_support)

# These fork or take most of the process's memory or descriptors, which the sanitizers don't bear.
add_test(NAME server.host COMMAND server_test --gtest_brief=1 --gtest_filter=HostShare.*)
add_test(NAME server.rest COMMAND server_test --gtest_brief=1 --gtest_filter=-HostShare.*)
set_tests_properties(server.rest PROPERTIES LABELS sanitize)
set_tests_properties(server.host server.rest PROPERTIES TIMEOUT 240 ENVIRONMENT_MODIFICATION LONGARM_TEST_ADDRESS=unset:)
