longarm_test(buckets)
target_link_libraries(buckets_test PRIVATE test_support)

add_test(NAME buckets COMMAND buckets_test --gtest_brief=1)
set_tests_properties(buckets PROPERTIES LABELS sanitize TIMEOUT 300 ENVIRONMENT_MODIFICATION LONGARM_TEST_ADDRESS=unset:)
