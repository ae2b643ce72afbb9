longarm_test(scale)
target_link_libraries(scale_test PRIVATE test_support)

foreach(suite Crowds LocalCrowds Churn Sizes Allocations)
  string(TOLOWER scale.${suite} name)
  add_test(NAME ${name} COMMAND scale_test --gtest_filter=${suite}.*)
  set_tests_properties(${name} PROPERTIES PROCESSORS 2 TIMEOUT 300 ENVIRONMENT_MODIFICATION LONGARM_TEST_ADDRESS=unset:)
endforeach()
